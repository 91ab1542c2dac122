# Off until the repository's variable GPU_RUNNER names the label of a runner with an NVIDIA GPU.
# No pull request starts it, so that a stranger's code never reaches that machine.
name: GPU

on:
  schedule:
    - cron: "23 4 * * 2"
  workflow_dispatch:
    inputs:
      steps:
        description: Some of the steps of make test-gpu, such as "operators memcheck", if not all
        type: string

permissions:
  contents: read

concurrency:
  group: gpu

jobs:
  test:
    if: vars.GPU_RUNNER != ''
    runs-on: ${{ vars.GPU_RUNNER }}
    timeout-minutes: 240
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make test-gpu STEPS="$CHOSEN"
        env:
          CHOSEN: ${{ inputs.steps }}
