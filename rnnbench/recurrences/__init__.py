"""What to compute, for code that is none of the four cells of torch."""
