"""What the logarithms of one series do: levels, slopes, seasons and outliers."""
