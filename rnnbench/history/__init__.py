"""Reads results folders and finds what changed. It never imports torch, and never writes there."""
