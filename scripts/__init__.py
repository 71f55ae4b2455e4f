"""Measure rnnbench itself, beside its peers. Run each as `python -m scripts.NAME`."""
