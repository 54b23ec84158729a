name: track
on:
  push:
    branches: [main]
permissions:
  contents: read
concurrency: track
jobs:
  track:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    permissions:
      contents: write
      pages: write
      id-token: write
    environment: github-pages
    env:
      GPKERNELS_MACHINE: hosted
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: pip install .
      - name: Fetch the history
        run: git worktree add .asv asv-results || git worktree add --orphan -b asv-results .asv
      # The runner's CPU model changes between runs, and asv would plot each model as a separate series.
      - run: asv machine --machine hosted --os ubuntu --arch x86_64 --cpu varies --num_cpu varies --ram varies
      - name: Measure relative to the anchor commit
        run: gpkernels track --anchor "$(git log -1 --format=%H -- .github/anchor)"
      - name: Store the results, even if a fit failed
        if: ${{ !cancelled() && hashFiles('.asv/records/**') != '' }}
        working-directory: .asv
        run: |
          git add results records anchored
          git -c user.name=github-actions -c user.email=actions@github.com commit --message "Measure $GITHUB_SHA"
          git push origin asv-results
      - if: ${{ !cancelled() && hashFiles('.asv/html/index.html') != '' }}
        id: site
        uses: actions/upload-pages-artifact@v4
        with:
          path: .asv/html
      - if: ${{ !cancelled() && steps.site.outcome == 'success' }}
        uses: actions/deploy-pages@v4
