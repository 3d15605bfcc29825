"""The one way in which algorithms hand work to a :class:`concurrent.futures.Executor`."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from itertools import islice
from typing import Any, TypeVar

import numba
from threadpoolctl import ThreadpoolController
from tqdm.auto import tqdm

Result = TypeVar("Result")


class InlineExecutor(Executor):
    """Runs each task at once in the caller's thread, for work that is already inside a task."""

    _max_workers = 1

    def submit(self, fn: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        future: Future[Result] = Future()
        future.set_result(fn(*args, **kwargs))
        return future


SERIAL = InlineExecutor()


@cache
def _thread_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (loads the BLAS that numba calls, so that it is found)

    return ThreadpoolController()


def single_threaded_blas() -> Any:
    """Context in which BLAS uses one thread: no oversubscription, and the same bits everywhere."""
    return _thread_pools().limit(limits=1, user_api="blas")


def worker_count(executor: Executor | None) -> int:
    """How many tasks the executor runs at once."""
    return int(getattr(executor, "_max_workers", None) or numba.get_num_threads())


def workers_here(executor: Executor | None) -> int:
    """How many of the executor's workers share this machine's memory."""
    return int(getattr(executor, "workers_here", worker_count(executor)))


@contextmanager
def pool(executor: Executor | None) -> Iterator[Executor]:
    """Yield the executor, or for ``None`` a thread pool of numba's thread count."""
    with single_threaded_blas():
        if executor is not None:
            yield executor
        elif worker_count(None) == 1:
            yield SERIAL
        else:
            with ThreadPoolExecutor(worker_count(None)) as threads:
                yield threads


def split(count: int, parts: int, *, multiple: int = 1) -> list[slice]:
    """Cut ``range(count)`` into at most ``parts`` slices, each from a multiple of ``multiple``."""
    blocks = -(-count // multiple)
    parts = max(1, min(parts, blocks))
    edges = [min(count, blocks * part // parts * multiple) for part in range(parts + 1)]
    return [slice(edges[part], edges[part + 1]) for part in range(parts)]


def as_finished(
    function: Callable[..., Result],
    tasks: Iterable[tuple[Any, ...]],
    *,
    executor: Executor | None = None,
    label: str | None = None,
    total: int | None = None,
) -> Iterator[tuple[int, Result]]:
    """Yield ``(index, function(*task))`` as tasks finish, with a progress bar if labelled.

    Tasks are drawn lazily, a few ahead of the workers, so their arguments need not all be in
    memory together.
    """
    waiting = enumerate(tasks)
    running: dict[Future[Result], int] = {}
    # The build sets TQDM_DISABLE, which tqdm ignores in a notebook. Work in a task has no bar.
    hidden = not label or executor is SERIAL or bool(os.environ.get("TQDM_DISABLE"))
    with (
        pool(executor) as workers,
        tqdm(total=total, desc=label, delay=2, leave=False, disable=hidden or None) as progress,
    ):
        ahead = 1 if workers is SERIAL else 2 * worker_count(workers)
        try:
            while True:
                for index, task in islice(waiting, ahead - len(running)):
                    running[workers.submit(function, *task)] = index
                if not running:
                    return
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    progress.update()
                    yield running.pop(future), future.result()
        finally:
            for future in running:
                future.cancel()


def run_tasks(
    function: Callable[..., Result],
    tasks: Iterable[tuple[Any, ...]],
    *,
    executor: Executor | None = None,
    label: str | None = None,
    total: int | None = None,
) -> list[Result]:
    """Return ``[function(*task) for task in tasks]``, computed on the executor."""
    total = len(tasks) if isinstance(tasks, list) else total
    results = dict(as_finished(function, tasks, executor=executor, label=label, total=total))
    return [results[index] for index in range(len(results))]
