"""A results folder as one table: reading it, naming its rows, and writing it as CSV."""
