"""`compare --measure`: builds two sides, times them in turns, and compares them."""
