"""The exact answer, the rounding floor, and the diagnosis of what differs."""
