"""Whether something is better, the same or worse, what is only noise, and what is still so.

The gate, `compare`, `bisect`, the findings and the views all ask here, and decide none of it.
"""
