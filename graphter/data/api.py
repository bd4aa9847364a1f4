"""The functions behind `graphter data info` and `graphter data prepare`."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from graphter.config.sections import DataConfig
from graphter.config.tree import ConfigLike, resolved_config
from graphter.data.info import describe, describe_fully
from graphter.data.opening import check_points, open_source
from graphter.data.sources.prepared import is_prepared, write_prepared
from graphter.errors import InputError
from graphter.io.results import not_in_json
from graphter.io.storage import write_atomically
from graphter.runtime.reporter import Reporter


@dataclass(frozen=True, kw_only=True)
class _OfASource:
    splits: dict[str, int]
    points: int  # in each cloud
    classes: list[str]
    parts: int
    passed_over: list[str]  # the files that might be shapes, and were not taken for any


@dataclass(frozen=True, kw_only=True)
class DataInfo(_OfASource):
    """What a source holds."""

    class_counts: dict[str, dict[str, int]]  # by class and split
    point_counts: dict[str, int | None] | None  # in the shapes before their treatment
    duplicates: list[dict[str, list[str]]]  # for each shape that is in two splits, its names by split
    test_is_drawn: bool
    up: str
    standard: str | None  # the standard set that it is
    treatment: int | None  # None if it is used as stored
    val_fraction: float = not_in_json()


@dataclass(frozen=True, kw_only=True)
class PreparedData(_OfASource):
    """A file that `prepare_data` wrote."""

    file: Path
    skipped: list[str]  # a line for each bad shape
    skipped_file: Path | None  # which lists them


def data_info(source: str | PathLike[str], config: ConfigLike = None, reporter: Reporter | None = None) -> DataInfo:
    """Describe a source: its splits, its classes, its points, and the shapes that are in two splits.

    `source` is whatever `data.source` takes, and `config` holds other `data.*` settings. Bad shapes raise InputError.
    """
    data = _settings(source, config)
    found = describe_fully(open_source(data, reporter))
    found |= {"points": found["points"] or data.points, "up": data.up or found["up"]}
    return DataInfo(**found, val_fraction=data.val_fraction)


def prepare_data(
    source: str | PathLike[str],
    out: str | PathLike[str],
    config: ConfigLike = None,
    *,
    skip_bad: bool = False,
    reporter: Reporter | None = None,
) -> PreparedData:
    """Treat a source's shapes and write them into the HDF5 file `out`, which any machine can use as `data.source`.

    With `skip_bad`, bad shapes are left out and listed beside the file. Otherwise they raise InputError.
    """
    data, file, reporter = _settings(source, config), Path(out).absolute(), reporter or Reporter()
    if file.suffix.lower() not in (".h5", ".hdf5"):
        raise InputError(f"--out {out} is not allowed. Give a file that ends in .h5.")
    if file.exists() and (Path(data.source).resolve() == file.resolve() or not is_prepared(file)):
        raise InputError(f"{out} is the source, or not a prepared file, so it is not replaced. Choose another --out.")
    file.parent.mkdir(parents=True, exist_ok=True)
    opened = open_source(data, reporter, skip_bad=skip_bad)
    check_points(opened, data.source, data.points)
    opened.up = data.up or opened.up
    write_prepared(file, opened, data.points, reporter)
    skipped, listing = list(opened.skipped), file.with_suffix(".skipped.txt")
    if skipped:
        write_atomically(listing, "".join(f"{line}.\n" for line in skipped))
    else:
        listing.unlink(missing_ok=True)
    facts: dict[str, Any] = describe(opened) | {"points": data.points, "passed_over": list(opened.passed_over)}
    return PreparedData(**facts, file=file, skipped=skipped, skipped_file=listing if skipped else None)


def _settings(source: str | PathLike[str], config: ConfigLike) -> DataConfig:
    return resolved_config({"model.k": 1}, config, {"data.source": source, "data.align": "none"}).data
