"""How to call the code under test: arrays go in, and arrays come out."""
