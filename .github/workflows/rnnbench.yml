# Tracks speed and gradients with rnnbench. Optional repository variables:
#   RNNBENCH_SOURCE      where pip finds rnnbench
#   RNNBENCH_INDEX_URL   an index with CPU-only builds of torch
#   RNNBENCH_GPU_RUNNER  the label of a self-hosted GPU runner; it turns the gpu job on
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
  RNNBENCH_SOURCE: ${{ vars.RNNBENCH_SOURCE || '.' }}
  RNNBENCH_INDEX_URL: ${{ vars.RNNBENCH_INDEX_URL }}
  # The jobs only drive asv, whose environments get their own torch.
  WITHOUT_TORCH: "torch; sys_platform == 'never'"

jobs:
  gate:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install rnnbench
        run: |
          pip install uv
          uv pip install --system --override <(echo "$WITHOUT_TORCH") \
            "${RNNBENCH_SOURCE:?set the repository variable RNNBENCH_SOURCE}"
      - name: Compare the merge with its base
        shell: bash
        run: rnnbench compare HEAD^1 HEAD --measure --markdown --results .asv/results | tee -a "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        run: rnnbench report .asv/results --csv .asv/report/results.csv --html .asv/report/report.html
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: rnnbench-report
          path: .asv/report
          include-hidden-files: true

  measure:
    if: github.event_name == 'push'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install rnnbench
        run: |
          pip install uv
          uv pip install --system --override <(echo "$WITHOUT_TORCH") \
            "${RNNBENCH_SOURCE:?set the repository variable RNNBENCH_SOURCE}"
      - run: |
          machine=$(rnnbench machine)
          asv machine --yes --machine "$machine"
          asv run --machine "$machine"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: results-cpu
          path: .asv/results
          include-hidden-files: true

  gpu:
    if: github.event_name == 'push' && vars.RNNBENCH_GPU_RUNNER != ''
    runs-on: [self-hosted, "${{ vars.RNNBENCH_GPU_RUNNER }}"]
    env:
      RNNBENCH_INDEX_URL: ""
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install rnnbench
        run: |
          pip install uv
          uv pip install --system --override <(echo "$WITHOUT_TORCH") \
            "${RNNBENCH_SOURCE:?set the repository variable RNNBENCH_SOURCE}"
      - run: |
          machine=$(rnnbench machine)
          asv machine --yes --machine "$machine"
          asv run --machine "$machine"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: results-gpu
          path: .asv/results
          include-hidden-files: true

  newest-torch:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install rnnbench
        run: |
          pip install uv
          uv pip install --system --override <(echo "$WITHOUT_TORCH") \
            "${RNNBENCH_SOURCE:?set the repository variable RNNBENCH_SOURCE}"
      - env:
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
        run: rnnbench run --torch latest --shard "$SHARD" --results .asv/results
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: results-shard-${{ matrix.shard }}
          path: .asv/results
          include-hidden-files: true

  # The only job that may write. It measures nothing.
  keep:
    needs: [measure, gpu, newest-torch]
    if: ${{ !cancelled() && github.event_name != 'pull_request' }}
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install rnnbench
        run: |
          pip install uv
          uv pip install --system --override <(echo "$WITHOUT_TORCH") \
            "${RNNBENCH_SOURCE:?set the repository variable RNNBENCH_SOURCE}"
      - uses: actions/download-artifact@v4
        with:
          pattern: results-*
          path: .asv/parts
      - run: rnnbench merge .asv/parts/* --into .asv/results
      - run: rnnbench branch push --results .asv/results
