"""A source's shapes with their classes and splits, as the folders and the table of labels state them."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from graphter.data.listing import Entry
from graphter.errors import InputError

_SPLIT_NAMES = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing"),
}
_SPLIT_OF = {name: split for split, names in _SPLIT_NAMES.items() for name in names}


class Member(NamedTuple):
    entry: Entry
    label: str | None
    split: str | None


@dataclass
class Catalogue:
    """Either all members have a label or none has, and the same for splits."""

    members: list[Member] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)  # a line for each shape that is left out: where it is, and why
    classes: list[str] | None = None  # if the source has an order of its own
    up: Literal["y", "z"] = "z"


def split_named(name: str) -> str | None:
    return _SPLIT_OF.get(name.strip().lower())


def from_folders(root: Path, entries: list[Entry], with_labels: bool = True) -> Catalogue:
    """One level of folders may name splits. The first other level that tells shapes apart names classes."""
    folders = [entry.name.split("/")[:-1] for entry in entries]
    level = _split_level(root, folders)
    rests = [[name for at, name in enumerate(own) if at != level] for own in folders]
    while all(rests) and len({rest[0].lower() for rest in rests}) == 1 and any(len(rest) > 1 for rest in rests):
        rests = [rest[1:] for rest in rests]  # the folder that an archive was unpacked into
    labelled, catalogue = with_labels and any(rests), Catalogue()
    for entry, own, rest in zip(entries, folders, rests, strict=True):
        if level is not None and len(own) <= level:
            catalogue.faults.append(f"{entry.place}: it is in no split's folder. Move it into one, such as train")
        elif labelled and not rest:
            catalogue.faults.append(f"{entry.place}: it is in no class's folder. Move it into one")
        else:
            split = None if level is None else split_named(own[level])
            catalogue.members.append(Member(entry, rest[0] if labelled else None, split))
    return catalogue


def class_names(labels: Iterable[str]) -> list[str]:
    """Each in its commonest spelling, since letter case makes no new class. Numbers are in their own order."""
    spellings: dict[str, str] = {}
    for label, _ in Counter(labels).most_common():
        spellings.setdefault(label.casefold(), label)
    order = sorted(spellings, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(30), name) + f"\0{name}")
    return [spellings[name] for name in order]


def _split_level(root: Path, folders: list[list[str]]) -> int | None:
    """A class may be called `train`, so a level names splits only if all its folders do."""
    for level in range(max(map(len, folders))):
        names = {own[level] for own in folders if len(own) > level}
        splits = {split_named(name) for name in names}
        if None not in splits:
            return level
        if len(splits) > 2:
            other = min(name for name in names if not split_named(name))
            raise InputError(
                f"{root} has a folder named {other} beside those of its splits, so it is unclear which shapes are "
                "for training. Move it away, or into train, val or test."
            )
    return None
