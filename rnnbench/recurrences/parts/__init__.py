"""What the built-in recurrences and their forms share."""
