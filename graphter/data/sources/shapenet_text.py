"""ShapeNet-Part's layouts of text: each point's part is in the last column (`…_v0_normal`), or in a .seg file."""

import json
from functools import partial
from pathlib import Path

from graphter.clouds.contents import Wanted
from graphter.clouds.fields import LAST_COLUMN
from graphter.clouds.geometry import Geometry
from graphter.clouds.reading import read_geometry
from graphter.data.folders.catalogue import Catalogue, Member
from graphter.data.folders.listing import entry_of
from graphter.data.source import SPLITS
from graphter.errors import InputError
from graphter.io.text import user_text

CATEGORIES_FILE = "synsetoffset2category.txt"


def categories(folder: Path) -> dict[str, str]:
    """Return each category's name, by its folder."""
    rows = (
        line.replace(",", " ").replace(";", " ").split() for line in user_text(folder / CATEGORIES_FILE).splitlines()
    )
    return {row[-1].zfill(8): " ".join(row[:-1]) for row in rows if len(row) > 1 and row[-1].isdecimal()}


def catalogue_of(folder: Path) -> Catalogue:
    names = categories(folder)
    catalogue = Catalogue(classes=list(names.values()), up="y")
    for split in SPLITS:
        listing = folder / "train_test_split" / f"shuffled_{split}_file_list.json"
        for synset, shape in sorted(_listed(listing) if split == "train" or listing.exists() else []):
            path = folder / synset / f"{shape}.txt"
            if synset not in names:
                continue  # cutting the file of categories is the usual way to choose some
            if path.is_file():
                entry = entry_of(path, f"{synset}/{path.name}")._replace(read=partial(_with_parts, path))
                catalogue.members.append(Member(entry, names[synset], split))
            elif (points := folder / synset / "points" / f"{shape}.pts").is_file():
                entry = entry_of(points, f"{synset}/points/{points.name}")
                catalogue.members.append(Member(entry, names[synset], split))
            else:
                catalogue.faults.append(f"{path}: {listing.name} names it, but there is no such file")
    return catalogue


def _with_parts(path: Path, wanted: Wanted) -> Geometry:
    return read_geometry(path, Wanted(wanted.features, True, LAST_COLUMN))


def _listed(listing: Path) -> set[tuple[str, str]]:
    try:
        return {(entry.split("/")[-2], entry.split("/")[-1]) for entry in json.loads(listing.read_bytes())}
    except (OSError, ValueError, TypeError, AttributeError, IndexError):
        raise InputError(f"{listing} is missing, or is not a list of shape_data/<synset>/<id>. Restore it.") from None
