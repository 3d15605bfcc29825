"""What is behind :func:`analysis_lib.engines.start`: one pool, and the ways to reach a worker."""
