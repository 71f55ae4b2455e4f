"""Two sides of the results, row by row: commits, versions, devices, machines or environments."""
