name: gpu
# No pull_request: a fork's code must never reach a self-hosted runner.
on:
  push:
    branches: [main]
  workflow_dispatch:
permissions:
  contents: read
concurrency: gpu
jobs:
  gpu:
    # Set the repository variable GPU_RUNNER once a runner with the label gpu is registered.
    if: ${{ vars.GPU_RUNNER && !github.event.repository.fork }}
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: python -m venv .venv && .venv/bin/pip install --editable . --group dev
      - run: .venv/bin/python -m gpkernels.cuda
      - run: PYTHON=.venv/bin/python tools/gpu-tables gpu-results --minutes 20 >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: gpu-results
          path: gpu-results
