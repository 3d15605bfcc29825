"""Turning the notebooks into a static book."""

#: The key, in an output's metadata, under which a chapter leaves its takeaways and scores.
METADATA_KEY = "chromatin_book"
