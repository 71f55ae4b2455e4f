"""One module per view. Each has `view(snapshot, address)`, which returns the page's content."""
