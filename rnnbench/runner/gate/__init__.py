"""`compare --measure` and `bisect`: they measure two builds in turns, and compare them."""
