"""Algorithms, readers and plots behind chromatin-book."""

__version__ = "0.1.0"
