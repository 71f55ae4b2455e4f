"""The exact answer, and how far rounding alone may move a result from it."""
