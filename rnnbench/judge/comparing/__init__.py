"""Holds a run against an exact answer, and gathers what could excuse a difference."""
