"""`graphter data`: looking at a source, and preparing it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console

from graphter.cli.arguments import AsJson, Settings, SkipBad, Source, configured, given
from graphter.cli.output import exit_codes, new_app, show, table
from graphter.cli.progress import terminal_reporter
from graphter.errors import InputError

if TYPE_CHECKING:
    from graphter.config.tree import DataConfig

app = new_app("Look at data sets, and prepare them.")

_CLASSES_SHOWN, _DUPLICATES_SHOWN = 60, 10


@app.command()
def info(source: Source, arguments: Settings = None, as_json: AsJson = False) -> None:
    """Show a data set's splits, classes and points, and the shapes that are in two splits."""
    with exit_codes(as_json):
        config = _data_config(source, arguments)
        from graphter.data.info import describe_fully
        from graphter.data.opening import open_source

        with terminal_reporter() as reporter:
            found = describe_fully(open_source(config, reporter))
    result = {**found, "points": found["points"] or config.points, "up": config.up or found["up"]}
    show(result, as_json, lambda output: _print_info(found | {"up": result["up"]}, config, output))


@app.command()
def prepare(
    source: Source,
    out: Annotated[Path, typer.Option(metavar="FILE.h5", help="Use it as data.source, on any machine.")],
    arguments: Settings = None,
    skip_bad: SkipBad = False,
    as_json: AsJson = False,
) -> None:
    """Read, sample, centre and scale a source's shapes into one file."""
    with exit_codes(as_json):
        config = _data_config(source, arguments)
        from graphter.data.info import describe
        from graphter.data.opening import check_points, open_source
        from graphter.data.sources.prepared import is_prepared, write_prepared
        from graphter.io.storage import write_atomically

        if out.suffix.lower() not in (".h5", ".hdf5"):
            raise InputError(f"--out {out} is not allowed. Give a file that ends in .h5.")
        if out.exists() and (Path(config.source).resolve() == out.resolve() or not is_prepared(out)):
            raise InputError(
                f"{out} is the source, or not a prepared file, so it is not replaced. Choose another --out."
            )
        out.parent.mkdir(parents=True, exist_ok=True)
        with terminal_reporter() as reporter:
            opened = open_source(config, reporter, skip_bad=skip_bad)
            check_points(opened, config.source, config.points)
            opened.up = config.up or opened.up
            write_prepared(out, opened, config.points, reporter)
        skipped, listing = list(opened.skipped), out.with_suffix(".skipped.txt").absolute()
        if skipped:
            write_atomically(listing, "".join(f"{line}.\n" for line in skipped))
        else:
            listing.unlink(missing_ok=True)
    result = describe(opened) | {"file": out.absolute(), "points": config.points, "skipped": skipped}
    result["passed_over"] = list(opened.passed_over)

    def for_people(output: Console) -> None:
        output.print(f"Prepared: {result['file']}  ({_sizes(result)}; {config.points:,} points each)")
        if skipped:
            output.print(f"Left out: {len(skipped):,}, listed in {listing}")
        _print_passed_over(result, output)

    show(result | {"skipped_file": listing if skipped else None}, as_json, for_people)


def _data_config(source: str, arguments: list[str] | None) -> "DataConfig":
    return configured({"model.k": 1}, given(arguments), {"data.source": source}).data


def _sizes(found: dict[str, Any]) -> str:
    return ", ".join(f"{size:,} {split}" for split, size in found["splits"].items())


def _print_passed_over(found: dict[str, Any], output: Console) -> None:
    from graphter.data.folders.listing import passed_over_note

    if found["passed_over"]:
        output.print(f"Passed over: {passed_over_note(found['passed_over'])}")


def _treatment(found: dict[str, Any]) -> str:
    known = f", the standard set {found['standard']}" if found["standard"] else ""
    if found["treatment"] is None:
        return f"none, used as stored{known}"
    steps = "ordered, cleared of strays, centred, scaled, and sampled or filled up"
    return f"version {found['treatment']} ({steps if found['treatment'] > 1 else 'centred, scaled, sampled'}){known}"


def _print_info(found: dict[str, Any], config: "DataConfig", output: Console) -> None:
    output.print(f"Shapes: {_sizes(found)}")
    _print_passed_over(found, output)
    output.print(f"Treatment: {_treatment(found)}")
    if found["test_is_drawn"]:
        output.print("Test: a fifth of each class, since the source states no splits")
    if found["classes"] and "val" not in found["splits"]:
        output.print(f"Validation: held out from train (data.val_fraction={config.val_fraction})")
    output.print(f"Points: {found['points']:,}" if found["points"] else "Points: as many as data.points asks for")
    if counts := found["point_counts"]:
        output.print(f"Sampled from: {counts['meshes']:,} meshes, {counts['clouds']:,} clouds")
        if counts["clouds"]:
            output.print("Points in those clouds: least {min:,}, median {median:,}, most {max:,}".format(**counts))
    output.print(f"Up: taken to be {found['up']} (data.up)")
    output.print(f"Parts: {found['parts']}")
    output.print(f"Classes: {len(found['classes']) or 'none, so it has no labels'}")
    if found["classes"]:
        rows = table("class", *found["splits"])
        for name, by_split in list(found["class_counts"].items())[:_CLASSES_SHOWN]:
            rows.add_row(name, *(f"{count:,}" for count in by_split.values()))
        output.print(rows)
    output.print(f"Shapes that are in two splits: {len(found['duplicates']):,}")
    for copies in found["duplicates"][:_DUPLICATES_SHOWN]:
        output.print("  " + " = ".join(f"{names[0]} ({split})" for split, names in copies.items()))
    if len(found["classes"]) > _CLASSES_SHOWN or len(found["duplicates"]) > _DUPLICATES_SHOWN:
        output.print("Long lists are cut short. --json has them whole.")
