name: gate
on: pull_request
permissions:
  contents: read
concurrency:
  group: gate-${{ github.ref }}
  cancel-in-progress: true
jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: pip install .
      # HEAD is the pull request merged into its base, which is the first parent.
      - run: gpkernels gate HEAD^ HEAD --markdown >> "$GITHUB_STEP_SUMMARY"
  # Counts from XLA's GPU compiler, which needs no GPU.
  gpu-counts:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: pip install '.[cuda]'
      - run: gpkernels gate HEAD^ HEAD --device gpu --compile-only --markdown >> "$GITHUB_STEP_SUMMARY"
      # The batch sizes in gate.toml are below the threshold of the unrolled method, so it is forced.
      - run: gpkernels gate HEAD^ HEAD --device gpu --compile-only --bench '^core' --markdown >> "$GITHUB_STEP_SUMMARY"
        env:
          GPKERNELS_GPU_METHOD: unrolled
