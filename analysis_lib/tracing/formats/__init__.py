"""The steps between trace tables and :class:`~analysis_lib.tracing.Traces`."""
