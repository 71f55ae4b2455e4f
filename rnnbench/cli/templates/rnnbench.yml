# Tracks speed and gradients with rnnbench. Optional repository variables:
#   RNNBENCH_INDEX_URL   an index with CPU-only builds of torch
#   RNNBENCH_GPU_RUNNER  the label of a self-hosted GPU runner; it turns the gpu job on
#   RNNBENCH_GPU_INDEX_URL  where that job gets torch, if the default build doesn't suit its GPU
# An optional secret, which pull requests from forks don't get:
#   RNNBENCH_SOURCE      a private source of rnnbench, used instead of the one below
name: rnnbench

on:
  push:
    branches: [main, master]
  pull_request:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

env:
  # Where pip finds rnnbench: a git+https URL, or the path of a committed wheel.
  RNNBENCH_SOURCE: @SOURCE@
  RNNBENCH_INDEX_URL: ${{ vars.RNNBENCH_INDEX_URL }}
  RNNBENCH_HISTORY: .asv/history
  # The jobs only drive asv, whose environments get their own torch.
  WITHOUT_TORCH: "torch; sys_platform == 'never'"

jobs:
  gate:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: @PYTHON@
      - name: Install rnnbench
        env:
          PRIVATE_SOURCE: ${{ secrets.RNNBENCH_SOURCE }}
        run: |
          pip install uv
          uv pip install --system --override <(echo "$WITHOUT_TORCH") \
            "${PRIVATE_SOURCE:-${RNNBENCH_SOURCE:?fill it in at the top of the workflow}}"
      - name: Compare the merge with its base
        shell: bash
        run: |
          rnnbench compare HEAD^1 HEAD --measure --markdown --results @RESULTS@ | tee -a "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        run: |
          rnnbench report @RESULTS@ --csv .asv/report/results.csv --html .asv/report/report.html
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v6
        with:
          name: rnnbench-report
          path: .asv/report
          include-hidden-files: true

  measure:
    if: github.event_name == 'push'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: @PYTHON@
      - name: Install rnnbench
        env:
          PRIVATE_SOURCE: ${{ secrets.RNNBENCH_SOURCE }}
        run: |
          pip install uv
          uv pip install --system --override <(echo "$WITHOUT_TORCH") \
            "${PRIVATE_SOURCE:-${RNNBENCH_SOURCE:?fill it in at the top of the workflow}}"
      - name: Find the baselines in the results so far
        run: |
          if git branch --force rnnbench-results origin/rnnbench-results 2>/dev/null; then
            rnnbench branch pull --remote . --results "$RNNBENCH_HISTORY"
          fi
      - run: |
          machine=$(rnnbench machine)
          asv machine --yes --machine "$machine"
          asv run --machine "$machine"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v6
        with:
          name: results-cpu
          path: @RESULTS_PATH@
          include-hidden-files: true

  gpu:
    if: github.event_name == 'push' && vars.RNNBENCH_GPU_RUNNER != ''
    runs-on: [self-hosted, "${{ vars.RNNBENCH_GPU_RUNNER }}"]
    env:
      RNNBENCH_INDEX_URL: ${{ vars.RNNBENCH_GPU_INDEX_URL }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: @PYTHON@
      - name: Install rnnbench
        env:
          PRIVATE_SOURCE: ${{ secrets.RNNBENCH_SOURCE }}
        run: |
          pip install uv
          uv pip install --system --override <(echo "$WITHOUT_TORCH") \
            "${PRIVATE_SOURCE:-${RNNBENCH_SOURCE:?fill it in at the top of the workflow}}"
      - name: Find the baselines in the results so far
        run: |
          if git branch --force rnnbench-results origin/rnnbench-results 2>/dev/null; then
            rnnbench branch pull --remote . --results "$RNNBENCH_HISTORY"
          fi
      - run: |
          machine=$(rnnbench machine)
          asv machine --yes --machine "$machine"
          asv run --machine "$machine"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v6
        with:
          name: results-gpu
          path: @RESULTS_PATH@
          include-hidden-files: true

  newest-torch:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: @PYTHON@
      - name: Install rnnbench
        env:
          PRIVATE_SOURCE: ${{ secrets.RNNBENCH_SOURCE }}
        run: |
          pip install uv
          uv pip install --system --override <(echo "$WITHOUT_TORCH") \
            "${PRIVATE_SOURCE:-${RNNBENCH_SOURCE:?fill it in at the top of the workflow}}"
      - name: Find the baselines in the results so far
        run: |
          if git branch --force rnnbench-results origin/rnnbench-results 2>/dev/null; then
            rnnbench branch pull --remote . --results "$RNNBENCH_HISTORY"
          fi
      - env:
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
        run: |
          rnnbench run --torch latest --shard "$SHARD" --results @RESULTS@
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v6
        with:
          name: results-shard-${{ matrix.shard }}
          path: @RESULTS_PATH@
          include-hidden-files: true

  # The only job that may write. It measures nothing.
  keep:
    needs: [measure, gpu, newest-torch]
    if: ${{ !cancelled() && github.event_name != 'pull_request' }}
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: @PYTHON@
      - name: Install rnnbench
        env:
          PRIVATE_SOURCE: ${{ secrets.RNNBENCH_SOURCE }}
        run: |
          pip install uv
          uv pip install --system --override <(echo "$WITHOUT_TORCH") \
            "${PRIVATE_SOURCE:-${RNNBENCH_SOURCE:?fill it in at the top of the workflow}}"
      - uses: actions/download-artifact@v7
        with:
          pattern: results-*
          path: .asv/parts
      # Several artifacts get a folder each, and a single one does not.
      - run: |
          find .asv/parts -name benchmarks.json -printf '%h\0' |
            xargs -0 rnnbench merge --into @RESULTS@
      - if: ${{ !cancelled() }}
        run: |
          rnnbench branch push --results @RESULTS@
