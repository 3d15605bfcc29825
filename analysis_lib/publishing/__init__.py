"""Turning the notebooks into a static book."""
