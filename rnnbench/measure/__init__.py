"""What runs inside a benchmark. It needs only torch and numpy."""
