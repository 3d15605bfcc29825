"""measure.py FILE CASE SCRATCH: time one case in this process, and save SCRATCH/figures.json."""

import json
import os
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from threading import Event

import psutil

SELF = psutil.Process()
STATUS = Path("/proc/self/status")


def load(file):
    """Import a benchmark module by name, so that workers can import it too."""
    sys.path.insert(0, str(Path(file).parent))
    return import_module(Path(file).stem)


def total(quantity, processes):
    found = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found += quantity(process)
    return found


def cpu_seconds():
    """Of this process and all that it started, running or ended."""
    running = total(lambda process: sum(process.cpu_times()[:4]), SELF.children(recursive=True))
    return time.process_time() + sum(os.times()[2:4]) + running


def watch_memory(done):
    """The peak resident bytes of this process and its workers together, and the CPU that cost."""
    peak = 0
    while not done.wait(0.1):
        processes = [SELF, *SELF.children(recursive=True)]
        peak = max(peak, total(lambda process: process.memory_info().rss, processes))
    return peak, time.thread_time()


def own_peak_bytes():
    """Linux records this process's peak exactly, however brief."""
    if not STATUS.exists():
        return SELF.memory_info().rss
    return 1024 * int(STATUS.read_text().partition("VmHWM:")[2].split()[0])


def timed(call):
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")  # Forget the peak of the set-up.
    done = Event()
    with ThreadPoolExecutor(1) as watcher:
        watching = watcher.submit(watch_memory, done)
        cpu, began = cpu_seconds(), time.perf_counter()
        try:
            result = call()
            wall = time.perf_counter() - began
        finally:
            done.set()
    peak, watching_cpu = watching.result()
    figures = {
        "warm_s": wall,
        "cpu_s": cpu_seconds() - cpu - watching_cpu,
        "peak_gb": max(peak, own_peak_bytes()) / 1e9,
    }
    return figures | (result.get("figures", {}) if isinstance(result, dict) else {})


def measure(module, case, scratch):
    call = module.CASES[case](scratch)
    if case in getattr(module, "ONCE", ()):
        return timed(call)
    cold = timed(call)["warm_s"]
    runs = [timed(call)]
    if runs[0]["warm_s"] < 1:
        runs += [timed(call) for _ in range(4)]
    middle = statistics.median_low(run["warm_s"] for run in runs)
    return next(run for run in runs if run["warm_s"] == middle) | {"cold_s": cold}


def main(file, case, scratch):
    try:
        figures = measure(load(file), case, Path(scratch))
    except OSError as error:
        from analysis_lib.datasets import DataUnavailable

        if not isinstance(error, DataUnavailable):
            raise
        figures = {"skipped": str(error)}
    (Path(scratch) / "figures.json").write_text(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
