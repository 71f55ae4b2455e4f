"""A user's whole model, in each of its variants."""
