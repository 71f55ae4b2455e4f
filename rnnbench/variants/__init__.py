"""Ways to compute a case. A variant is one function in this folder and one line in `registry`."""
