"""`graphter data`: looking at a source, and preparing it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console

import graphter
from graphter.cli.arguments import AsJson, Settings, SkipBad, Source, given
from graphter.cli.keys_help import CONFIG, with_keys
from graphter.cli.output import exit_codes, new_app, show, table
from graphter.cli.progress import terminal_reporter

if TYPE_CHECKING:
    from graphter.data.api import DataInfo, PreparedData

app = new_app("Look at data sets, and prepare them.")

_CLASSES_SHOWN, _DUPLICATES_SHOWN = 60, 10
_WithDataKeys = with_keys(CONFIG, only=("task", "data."))


@app.command(cls=_WithDataKeys)
def info(source: Source, arguments: Settings = None, as_json: AsJson = False) -> None:
    """Show a data set's splits, classes and points, and the shapes that are in two splits."""
    with exit_codes(as_json), terminal_reporter() as reporter:
        found = graphter.data_info(source, given(arguments), reporter)
    show(found, as_json, lambda output: _print_info(found, output))


@app.command(cls=_WithDataKeys)
def prepare(
    source: Source,
    out: Annotated[Path, typer.Option(metavar="FILE.h5", help="Use it as data.source, on any machine.")],
    arguments: Settings = None,
    skip_bad: SkipBad = False,
    as_json: AsJson = False,
) -> None:
    """Read, sample, centre and scale a source's shapes into one file."""
    with exit_codes(as_json), terminal_reporter() as reporter:
        result = graphter.prepare_data(source, out, given(arguments), skip_bad=skip_bad, reporter=reporter)

    def for_people(output: Console) -> None:
        output.print(f"Prepared: {result.file}  ({_sizes(result)}; {result.points:,} points each)")
        if result.skipped:
            output.print(f"Left out: {len(result.skipped):,}, listed in {result.skipped_file}")
        _print_passed_over(result, output)

    show(result, as_json, for_people)


def _sizes(found: "DataInfo | PreparedData") -> str:
    return ", ".join(f"{size:,} {split}" for split, size in found.splits.items())


def _print_passed_over(found: "DataInfo | PreparedData", output: Console) -> None:
    from graphter.data.folders.listing import passed_over_note

    if found.passed_over:
        output.print(f"Passed over: {passed_over_note(found.passed_over)}")


def _treatment(found: "DataInfo") -> str:
    known = f", the standard set {found.standard}" if found.standard else ""
    if found.treatment is None:
        return f"none, used as stored{known}"
    steps = "ordered, cleared of strays, centred, scaled, and sampled or filled up"
    return f"version {found.treatment} ({steps if found.treatment > 1 else 'centred, scaled, sampled'}){known}"


def _print_info(found: "DataInfo", output: Console) -> None:
    output.print(f"Shapes: {_sizes(found)}")
    _print_passed_over(found, output)
    output.print(f"Treatment: {_treatment(found)}")
    if found.test_is_drawn:
        output.print("Test: a fifth of each class, since the source states no splits")
    if found.classes and "val" not in found.splits:
        output.print(f"Validation: held out from train (data.val_fraction={found.val_fraction})")
    output.print(f"Points: {found.points:,}")
    if counts := found.point_counts:
        output.print(f"Sampled from: {counts['meshes']:,} meshes, {counts['clouds']:,} clouds")
        if counts["clouds"]:
            output.print("Points in those clouds: least {min:,}, median {median:,}, most {max:,}".format(**counts))
    output.print(f"Up: taken to be {found.up} (data.up)")
    output.print(f"Parts: {found.parts}")
    output.print(f"Classes: {len(found.classes) or 'none, so it has no labels'}")
    if found.classes:
        rows = table("class", *found.splits)
        for name, by_split in list(found.class_counts.items())[:_CLASSES_SHOWN]:
            rows.add_row(name, *(f"{count:,}" for count in by_split.values()))
        output.print(rows)
    output.print(f"Shapes that are in two splits: {len(found.duplicates):,}")
    for copies in found.duplicates[:_DUPLICATES_SHOWN]:
        output.print("  " + " = ".join(f"{names[0]} ({split})" for split, names in copies.items()))
    if len(found.classes) > _CLASSES_SHOWN or len(found.duplicates) > _DUPLICATES_SHOWN:
        output.print("Long lists are cut short. --json has them whole.")
