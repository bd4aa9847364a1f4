"""An .npz file of many clouds, with or without labels."""

import shutil
import tempfile
import zipfile
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphter.clouds import fields
from graphter.clouds.contents import Wanted, table_contents
from graphter.clouds.formats.npy import mapped_array
from graphter.clouds.geometry import Geometry, MalformedError, cloud_of, is_channels_first, naming
from graphter.clouds.reading import parsing
from graphter.data.folders.catalogue import Catalogue, Member, splits_named
from graphter.data.folders.listing import Entry, stamp_of
from graphter.data.source import SPLITS
from graphter.io.storage import writable_cache

_KEYS = {
    "points": ("points", "data", "clouds", "x", "arr_0"),
    "labels": ("labels", "label", "y"),
    "parts": ("parts", "pid"),
    "names": ("names", "name", "files"),
    "split": ("split", "splits"),
    "classes": ("classes", "class_names"),
}


def catalogue_of(path: Path, any_labels: bool = False) -> Catalogue:
    """List the file's shapes. Arrays may also come once for each split, named like `train_points` or `x_test`."""
    with naming(path), parsing("NPZ"), zipfile.ZipFile(path) as archive:
        listed = _array(archive, "classes", None)
        classes = None if listed is None else _texts(listed)
        members = [member for split in (None, *SPLITS) for member in _members(path, archive, split, classes)]
        if not any_labels and (blank := {"", "nan", "-1"} & {str(member.label) for member in members}):
            raise MalformedError(
                f"it has the label {min(blank)!r}. Put unlabelled shapes in a file for data.unlabelled"
            )
        if not members:
            found = ", ".join(name.removesuffix(".npy") for name in archive.namelist())
            raise MalformedError(f"it has no array `points` (shapes, points, 3), only: {found}")
        if len({(member.label is None, member.split is None) for member in members}) > 1:
            raise MalformedError("only some of its clouds have labels or a split. Give them to all or to none")
    return Catalogue(members, classes=classes)


def _members(path: Path, archive: zipfile.ZipFile, split: str | None, classes: list[str] | None) -> list[Member]:
    if (clouds := _array(archive, "points", split)) is None:
        return []
    if clouds.ndim != 3 or clouds.shape[2] < 3 or not clouds.size or clouds.dtype.kind not in "fiu":
        raise MalformedError(
            f"its clouds are {clouds.dtype} of the shape {clouds.shape}, not numbers (shapes, points, 3)"
        )
    clouds = clouds.swapaxes(1, 2) if is_channels_first(*clouds.shape[1:]) else clouds
    parts = _array(archive, "parts", split)
    if parts is not None and parts.shape != clouds.shape[:2]:
        raise MalformedError(f"its `parts` have the shape {parts.shape}, not {clouds.shape[:2]}")

    @cache
    def field(name: str) -> NDArray[Any] | None:
        """Unpack an array with a value for each point, once some shape is asked for it."""
        with parsing("NPZ"), zipfile.ZipFile(path) as again:
            values = _array(again, name, split)
        if values is None:
            return None
        values = values.swapaxes(1, 2) if values.ndim == 3 and is_channels_first(*values.shape[1:]) else values
        if values.shape[:2] != clouds.shape[:2]:
            raise MalformedError(f"its `{name}` has the shape {values.shape}, not a value for each point")
        return values

    def shape(row: int, wanted: Wanted) -> Geometry:
        if not (wanted.features or wanted.part_field or (wanted.parts and parts is None)):
            return cloud_of(clouds[row], None if parts is None else parts[row])
        named = {name: field(name) for name in (*wanted.features, wanted.part_field) if name}
        named |= {} if parts is None else {fields.PART: parts}
        contents = table_contents(clouds[row], {name: own[row] for name, own in named.items() if own is not None})
        return contents.geometry(wanted._replace(parts=wanted.parts or parts is not None))

    def column(what: str) -> list[str] | None:
        values = _array(archive, what, split)
        if values is not None and values.shape not in ((len(clouds),), (len(clouds), 1)):
            raise MalformedError(f"its `{what}` have the shape {values.shape}, but it has {len(clouds):,} clouds")
        return None if values is None else _texts(values)

    labels, names, splits = column("labels"), column("names"), column("split")
    if labels and classes:
        by_number = {str(number): name for number, name in enumerate(classes)} | {name: name for name in classes}
        if unknown := set(labels) - by_number.keys():
            raise MalformedError(f"its label {min(unknown)} is not among its {len(classes)} `classes`")
        labels = [by_number[label] for label in labels]
    meant = splits_named(splits or ())
    if unknown := {name for name, own in meant.items() if not own}:
        raise MalformedError(f"{min(unknown)} is not a split. Use train, val or test")
    members, stamp = [], stamp_of(path)
    for row in range(len(clouds)):
        serial = f"{split}/{row}" if split else str(row)
        entry = Entry(names[row] if names else serial, f"{path}, shape {serial}", stamp, 0, partial(shape, row))
        members.append(Member(entry, labels[row] if labels else None, meant[splits[row]] if splits else split))
    return members


def _array(archive: zipfile.ZipFile, what: str, split: str | None) -> NDArray[Any] | None:
    """Unpacked onto the disk, since it may not fit in memory."""
    stored = {name.lower().removesuffix(".npy"): name for name in archive.namelist()}
    usual = _KEYS.get(what) or fields.USUAL_NAMES.get(what) or [what.lower()]
    keys = [form for key in usual for form in ((f"{split}_{key}", f"{key}_{split}") if split else (key,))]
    if (name := next((stored[key] for key in keys if key in stored), None)) is None:
        return None
    with archive.open(name) as packed, tempfile.TemporaryFile(dir=writable_cache("arrays")) as unpacked:
        shutil.copyfileobj(packed, unpacked)
        unpacked.seek(0)
        return mapped_array(unpacked)


def _texts(values: NDArray[Any]) -> list[str]:
    if values.dtype.kind == "f" and (values == np.round(values)).all():
        values = values.astype(np.int64)
    return [value.decode() if isinstance(value, bytes) else str(value) for value in values.ravel().tolist()]
