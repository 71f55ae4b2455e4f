"""What changed along commits and versions: events in single series, grouped by their cause."""
