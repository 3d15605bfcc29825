"""The work behind the ``chromatin-book`` commands that analyse data."""
