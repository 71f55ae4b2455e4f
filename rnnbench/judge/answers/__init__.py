"""Exact answers with their rounding floors: the oracle, a reference, finite differences."""
