"""Says whether code is right, and why not. docs/variants.md has the layers."""
