"""Runs the code under test, and leaves it and its caller as they were."""
