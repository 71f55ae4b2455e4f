"""torch's functions, modules and cells as subjects."""
