"""Refusing, before it starts, a job that cannot fit in memory."""

import psutil


def require_memory(needed_bytes: float, job: str, remedy: str) -> None:
    """Raise :class:`MemoryError`, with the estimate, if the job needs more than is available."""
    available = psutil.virtual_memory().available
    if needed_bytes > available:
        raise MemoryError(
            f"{job} needs about {needed_bytes / 1e9:,.1f} GB of memory, "
            f"and {available / 1e9:,.1f} GB are available. {remedy}"
        )
