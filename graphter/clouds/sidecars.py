"""The files that lie beside a shape's and hold its labels or attributes, such as `a.seg` or `segment.npy`."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphter.clouds.contents import Contents, Wanted
from graphter.clouds.fields import PART, USUAL_NAMES
from graphter.clouds.formats.npy import mapped_array
from graphter.clouds.formats.text import rows_of, text_of
from graphter.clouds.geometry import MalformedError

COORDINATES = "coords?|coordinates|points|xyz|pos|positions?"
SEG = "seg"


def stem_of_arrays(path: Path) -> str:
    """Return how the names of a shape's arrays start: `a` for a.npy or a_xyz.npy, and nothing for coord.npy."""
    return re.sub(rf"(?i)(^|[-_. ])({COORDINATES})$", "", path.stem)


def sidecars_of(path: Path, wanted: Wanted) -> dict[str, Path]:
    """Find the files with any of the wanted fields, by the field's name."""
    candidates = []
    if wanted.parts:  # ShapeNet-Part keeps them in a folder beside that of the points
        folders = [path.parent, *[path.parent.with_name("points_label")] * (path.parent.name == "points")]
        candidates += [(SEG, folder / f"{path.stem}{suffix}") for folder in folders for suffix in (".seg", ".SEG")]
    if path.suffix.lower() == ".npy":
        stem, kinds = stem_of_arrays(path), [*wanted.features, *[wanted.part_field or PART] * wanted.parts]
        starts = [stem + mark for mark in "_-. "] if stem else [""]
        names = (name for kind in kinds for name in USUAL_NAMES.get(kind, [kind]))
        candidates += [(name, path.parent / f"{start}{name}.npy") for name in names for start in starts]
    return {name: file for name, file in reversed(candidates) if file.is_file()}


def with_sidecars(contents: Contents, path: Path, wanted: Wanted) -> Contents:
    """Add their fields to the points, or to the faces if those are as many as the values."""
    faces = 0 if contents.faces is None else contents.faces.max(initial=-1) + 1
    for name, file in sidecars_of(path, wanted).items():
        values = _values(file)
        if len(values) == len(contents.points):
            contents = contents._replace(fields={name: values, **contents.fields})
        elif len(values) == faces > 0:
            contents = contents._replace(face_fields={name: values, **contents.face_fields})
        else:
            has = f"{len(contents.points):,} points" + f" and {faces:,} faces" * bool(faces)
            raise MalformedError(f"it has {has}, but {file.name} has {len(values):,} values")
    return contents


def _values(file: Path) -> NDArray[Any]:
    if file.suffix == ".npy":
        with file.open("rb") as stream:
            return mapped_array(stream)
    words = [word for row in rows_of(text_of(file).replace(",", " ").replace(";", " ")) for word in row]
    title = next((at for at, word in enumerate(words) if re.fullmatch(r"-?\d[\d.e+]*", word)), 0)
    try:
        return np.array(words[title:], np.float64)
    except ValueError as error:
        raise MalformedError(f"{file.name} must have a part's number on each line ({error})") from None
