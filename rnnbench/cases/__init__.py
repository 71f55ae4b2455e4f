"""What to compute: cases, their numbers, named workloads and series ids."""
