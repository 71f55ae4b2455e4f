"""Two sides of the results, row by row: two commits, versions, devices, variants and so on."""
