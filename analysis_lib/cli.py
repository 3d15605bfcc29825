"""The ``chromatin-book`` command. Each subcommand imports late, so that it starts fast."""

import sys

import typer

from analysis_lib.commands.book import build, fetch, init
from analysis_lib.commands.domains import domains
from analysis_lib.commands.impute import impute

app = typer.Typer(
    help="Build the chromatin imaging book, or run its analyses on your own data.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (init, build, fetch, impute, domains):
    app.command()(command)


def main() -> None:
    """Run the command, turning an expected failure into one line and a non-zero exit."""
    try:
        app()
    except (ValueError, OSError, MemoryError, RuntimeError, ImportError) as error:
        sys.exit(f"Error: {' '.join(str(error).split())}")
