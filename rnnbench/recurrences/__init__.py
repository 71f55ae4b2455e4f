"""What to compute. A built-in recurrence is one file here, and is found without a list."""
