"""The arguments of ``domains``."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option


def _voxel_sizes(texts: list[str] | None) -> Any:
    """One size for every stack, or a size for each batch."""
    sizes = {}
    for text in texts or ():
        batch, _, numbers = text.rpartition("=")
        try:
            z, y, x = map(float, re.split(r"\s*[,x×\s]\s*", numbers.strip()))
        except ValueError:
            raise ValueError(
                f"--voxel-nm takes Z,Y,X in nm, as in 50,7,7 or batch1=50,7,7, and not {text!r}."
            ) from None
        sizes[batch.strip()] = (z, y, x)
    if len(sizes) < len(texts or ()) or ("" in sizes and len(sizes) > 1):
        raise ValueError("Give --voxel-nm once for all stacks, or once a batch as BATCH=Z,Y,X.")
    return sizes.get("", sizes or None)


def _settings(texts: list[str] | None) -> dict[str, float]:
    settings = {}
    for text in texts or ():
        name, _, number = text.partition("=")
        try:
            settings[name.strip().replace("-", "_")] = float(number)
        except ValueError:
            raise ValueError(
                f"--set takes NAME=NUMBER, as in density_nm=80, not {text!r}."
            ) from None
    return settings


def domains(
    stacks: Annotated[
        list[Path],
        typer.Argument(help="TIFF stacks, or folders of them. Each folder is one batch."),
    ],
    output: Annotated[Path, Option("--output", "-o", help="The folder for the results.")],
    voxel_nm: Annotated[
        list[str] | None,
        Option(
            metavar="[BATCH=]Z,Y,X",
            help="The voxel size in nm. Needed if the files state none. Repeat it for batches "
            "that differ.",
        ),
    ] = None,
    method: Annotated[
        str | None,
        Option(
            help="emish (one stained structure in an EM stack) or sim (a marker in a nucleus). "
            "Default: sim if --dapi-channel is given, or else emish."
        ),
    ] = None,
    channel: Annotated[
        int | None, Option(min=0, help="The stain's or marker's channel, counted from 0.")
    ] = None,
    dapi_channel: Annotated[int | None, Option(min=0, help="sim: DAPI's channel.")] = None,
    axes: Annotated[
        str | None, Option(help="The files' axes, such as ZCYX, if they are stored wrongly.")
    ] = None,
    splitter: Annotated[
        str | None, Option(help="emish: peaks (the default), or kmeans as in the EPICS paper.")
    ] = None,
    chromatin: Annotated[
        str | None, Option(help="emish: whether stain is dark (the default) or bright.")
    ] = None,
    grey: Annotated[
        str | None,
        Option(help="emish: measure grey levels matched between stacks (the default), or raw."),
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="NAME=NUMBER",
            help="Can be repeated. emish: smoothing_nm, threshold, density_nm, separation_nm, "
            "peak_share, grid_nm. sim: smoothing_nm, threshold_grey, dip_share, margin_nm, "
            "min_volume_nm3.",
        ),
    ] = None,
    label_grid: Annotated[
        str, Option(help="Save labels on their own grid, or on the stack's to lay over it.")
    ] = "own",
    classify: Annotated[bool, Option(help="Cluster the domains as open or closed.")] = True,
    seed: Annotated[int, Option(min=0, help="The same seed gives the same result.")] = 0,
    engine: Annotated[
        str | None,
        Option(help="threads, ipyparallel, ipyparallel-mpi or mpi. Default: threads, or mpi."),
    ] = None,
    workers: Annotated[
        int | None, Option(min=1, help="Stacks at a time. Default: one for each core or rank.")
    ] = None,
) -> None:
    """Find and measure the chromatin domains in image stacks.

    A stack that fails is named, the others are still saved, and the exit status is 1.

    \b
    Written to the output folder:
      features.csv   a row per domain, with the 19 features
      stacks.csv     a row per stack, with any note or error
      labels/        a label TIFF per stack, calibrated for Fiji
      states.csv     each domain's cluster, open or closed, if there are two
      model.json     the model that describes those clusters

    \b
    Examples:
      chromatin-book domains stacks/ --voxel-nm 50,7,7 -o results
      chromatin-book domains a/ b/ --voxel-nm a=50,7,7 --voxel-nm b=30,5,5 -o results
      chromatin-book domains nucleus.tif --channel 0 --dapi-channel 2 -o results
    """
    method = (method or ("emish" if dapi_channel is None else "sim")).lower()
    reading = {"voxel_nm": _voxel_sizes(voxel_nm), "channel": channel, "axes": axes}
    named = {"splitter": splitter, "chromatin": chromatin, "grey": grey}
    options: dict[str, Any] = {name: value for name, value in named.items() if value}
    options |= _settings(settings) | {"method": method, "label_grid": label_grid}
    if method == "emish":
        options["rng"] = seed

    from analysis_lib.commands.domains_job import measure_files

    measure_files(
        stacks,
        output,
        reading=reading | {"dapi_channel": dapi_channel},
        measuring=options,
        classify_seed=seed if classify else None,
        engine=engine,
        workers=workers,
        report=typer.echo,
    )
