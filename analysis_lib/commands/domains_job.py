"""From stacks to saved labels, features and classes."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from analysis_lib import engines, imaging
from analysis_lib.commands.launching import choose_engine


def _classify(
    measured: "imaging.Measurements", output: Path, seed: int, report: Callable[[str], None]
) -> list[Path]:
    try:
        result = imaging.classify_domains(measured.table, chromatin=measured.chromatin, rng=seed)
    except imaging.NoClasses as reason:
        report(str(reason))
        if (output / "model.json").exists():
            report(f"states.csv and model.json in {output} are from an earlier run.")
        return []
    report(f"{result}\nOpen and closed are names of clusters, not measured accessibility.")
    return measured.write_classes(result, output)


def measure_files(
    paths: Sequence[Path],
    output: Path,
    *,
    reading: Mapping[str, Any],
    measuring: Mapping[str, Any],
    classify_seed: int | None,
    engine: str | None,
    workers: int | None,
    report: Callable[[str], None],
) -> None:
    """Measure stacks into the folder ``output``, and raise afterwards if any of them failed.

    ``reading`` and ``measuring`` are the options of :func:`imaging.find_stacks` and
    :func:`imaging.measure_stacks`. With no ``classify_seed``, domains are not clustered.
    """
    engine = choose_engine(engine, attaching=False)
    if output.is_file() or output.suffix.lower() in (".csv", ".tsv", ".tif", ".tiff"):
        raise ValueError(f"--output takes a folder, which gets several files, and not {output}.")
    stacks = imaging.find_stacks(paths, **reading)
    batches = ", ".join(dict.fromkeys(stack.batch for stack in stacks))
    report(f"Stacks to measure by {measuring['method']}: {len(stacks):,} (batches: {batches})")
    with engines.start(engine, workers) as executor:
        measured = imaging.measure_stacks(
            stacks, labels_folder=output / "labels", executor=executor, **measuring
        )
    written = [*measured.write(output), output / "labels"]
    report(str(measured))
    for name, note in measured.stacks[["stack", "note"]].dropna().to_numpy():
        report(f"Look at {name}: {note}.")
    if classify_seed is not None:
        written += _classify(measured, output, classify_seed, report)
    report(f"Wrote {', '.join(map(str, written))}")
    if failed := list(measured.failures):
        raise ValueError(
            f"{len(failed):,} of {len(stacks):,} stacks failed: {', '.join(failed[:10])}"
            f"{' and others' * (len(failed) > 10)}. The rest are saved, and stacks.csv says why."
        )
