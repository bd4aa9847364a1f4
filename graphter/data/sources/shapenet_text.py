"""ShapeNet-Part's `…_v0_normal` layout: a text file for each shape, with each point's part in the last column."""

import json
from pathlib import Path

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
                catalogue.members.append(Member(entry_of(path, f"{synset}/{path.name}", True), names[synset], split))
            else:
                catalogue.faults.append(f"{path}: {listing.name} names it, but there is no such file")
    return catalogue


def _listed(listing: Path) -> set[tuple[str, str]]:
    try:
        return {(entry.split("/")[-2], entry.split("/")[-1]) for entry in json.loads(listing.read_bytes())}
    except (OSError, ValueError, TypeError, AttributeError, IndexError):
        raise InputError(f"{listing} is missing, or is not a list of shape_data/<synset>/<id>. Restore it.") from None
