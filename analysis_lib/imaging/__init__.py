"""Chromatin images: reading, segmentation, features and open-or-closed models."""

import lazy_loader

# The names are in __init__.pyi. Each is imported on first use, so that commands start fast.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
