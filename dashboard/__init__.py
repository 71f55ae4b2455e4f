"""The dashboard. It only reads results, and loads nothing from another host."""
