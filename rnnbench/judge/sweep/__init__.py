"""What to try, and the one loop that tries it."""
