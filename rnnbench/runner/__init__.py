"""Drives asv: its environments, its fork server, and a plugin for plain `asv run`."""
