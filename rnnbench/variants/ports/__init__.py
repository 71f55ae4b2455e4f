"""The cells and scans as other frameworks write them, each with that framework's own layers."""
