"""The results folder: the only thing that passes from measuring to reading."""
