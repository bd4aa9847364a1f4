"""What every command shares: results on stdout, errors in a line on stderr, and the exit codes."""

import io
import json
import os
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Annotated, Any, TextIO

import typer
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.control import strip_control_codes
from rich.segment import Segment, Segments
from rich.table import Table

from graphter import __version__
from graphter.errors import InputError, RunError
from graphter.io import results


def new_app(help: str) -> typer.Typer:
    return typer.Typer(
        help=help, no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False
    )


def add_version_option(app: typer.Typer) -> None:
    def show_version(is_asked: bool) -> None:
        if is_asked:
            console(sys.stdout).print(f"graphter {__version__}")
            raise typer.Exit

    option = typer.Option("--version", is_eager=True, callback=show_version, help="Show the version and exit.")

    @app.callback()
    def options(version: Annotated[bool, option] = False) -> None:
        os.environ["MPLBACKEND"] = "agg"  # commands only write files, and a notebook's back end may be missing here


def console(stream: TextIO) -> Console:
    """Make a console that prints text as it is, without markup or cut lines, and only on the first worker."""
    if isinstance(stream, io.TextIOWrapper) and stream.errors != "backslashreplace":
        stream.reconfigure(errors="backslashreplace")  # a class's name may not fit the terminal's encoding
    width = None if stream.isatty() else 200
    quiet = os.environ.get("RANK", "0") != "0" and "TORCHELASTIC_RUN_ID" in os.environ
    # Jupyter sets FORCE_COLOR, which would fill a cell with the frames of progress bars.
    where: dict[str, Any] = {"file": stream, "force_terminal": stream.isatty(), "force_jupyter": False}
    return Console(**where, width=width, quiet=quiet, markup=False, emoji=False, highlight=False, soft_wrap=True)


def table(*headings: str) -> Table:
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        result.add_column(heading, overflow="fold")
    return result


def print_rows(headings: Sequence[str], rows: Iterable[Sequence[str]], output: Console) -> None:
    """Print a table of any length. Rich lays one out cell by cell, which takes longer than predicting its rows."""
    lines = [headings, *rows]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    first, *others = (
        "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)).rstrip()
        for line in lines
    )
    rule = ("-" if output.options.ascii_only else "─") * min(cell_len(first), output.width)
    print_lines([first, rule, *others], output)


def print_lines(lines: Iterable[str], output: Console) -> None:
    """Print text as it is, and quickly however long it is."""
    output.print(Segments([Segment(strip_control_codes("\n".join(lines)) + "\n")]))


def print_metrics(metrics: Mapping[str, float], output: Console) -> None:
    for name, value in metrics.items():
        output.print(f"{name}: {results.metric_as_text(name, value)}")


def print_notes(notes: Mapping[str, str], output: Console) -> None:
    for label, sentence in notes.items():
        output.print(f"{label}: {sentence}.")


def model_address(model_uri: str, tracking_uri: str) -> str:
    return f"{model_uri}  with MLFLOW_TRACKING_URI={shlex.quote(tracking_uri)}"


def show(result: object, as_json: bool, for_people: Callable[[Console], None]) -> None:
    if as_json:
        _print_json(result)
    else:
        for_people(console(sys.stdout))


@contextmanager
def exit_codes(as_json: bool) -> Iterator[None]:
    """Bad input exits with 2, a failed run with 1, and an interrupted one with 130."""
    try:
        yield
    except (InputError, RunError, OSError, KeyboardInterrupt) as error:
        stopped = isinstance(error, KeyboardInterrupt)
        message = str(error) or "Interrupted. The same command continues from what was saved."
        console(sys.stderr).print(message if stopped else f"Error: {message}")
        if as_json:
            _print_json(results.as_json(getattr(error, "result", None) or {}) | {"error": message})
        raise typer.Exit(130 if stopped else 2 if isinstance(error, InputError) else 1) from None


def _print_json(result: object) -> None:
    print_lines([json.dumps(results.as_json(result), allow_nan=False)], console(sys.stdout))
