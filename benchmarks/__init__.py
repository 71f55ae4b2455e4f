"""rnnbench's own asv benchmarks."""
