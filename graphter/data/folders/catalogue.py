"""A source's shapes with their classes and splits, as the folders and the table of labels state them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from graphter.clouds.preprocessing import Up
from graphter.data.folders.listing import Entry
from graphter.errors import InputError

_SPLIT_NAMES = {
    "train": "train(ing)?",
    "val": "val|valid|validation|dev",
    "test": "test(ing)?",
}
_EITHER = "eval(uation)?|h[eo]ld[-_ ]?out"  # test, or validation where there is a test split besides
_ENDING = r"([-_ ]?(set|data|split|list|files|shapes|ids|names))*"
_MAX_CLASSES_OF_FRACTIONS = 20


class Member(NamedTuple):
    entry: Entry
    label: str | None
    split: str | None


@dataclass
class Catalogue:
    """The shapes of a source, with their labels and splits. Either all have a label or none, and so for splits."""

    members: list[Member] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)  # a line for each shape that is left out: where it is, and why
    classes: list[str] | None = None  # if the source has an order of its own
    are_measurements: bool = False  # whether the labels are numbers to predict
    up: Up = "z"
    passed_over: list[str] = field(default_factory=list)  # files that might be shapes, and were not taken for any


def splits_named(names: Iterable[str], treatment: int = 2) -> dict[str, str | None]:
    """Return the split that each name stands for, or None. Treatment 1 knows only the plain names."""

    def fits(pattern: str, name: str) -> bool:
        return bool(re.fullmatch(f"({pattern}){_ENDING * (treatment > 1)}", name.strip(), re.I))

    found = {name: next((split for split, own in _SPLIT_NAMES.items() if fits(own, name)), None) for name in set(names)}
    either = "val" if "test" in found.values() else "test"
    return {name: either if treatment > 1 and fits(_EITHER, name) else split for name, split in found.items()}


def split_named(name: str) -> str | None:
    """Return the split that a name stands for where it is the only one."""
    return splits_named([name])[name]


def from_folders(root: Path, entries: list[Entry], with_labels: bool, treatment: int) -> Catalogue:
    """One level of folders may name splits. The first other level that tells shapes apart names classes."""
    folders = [entry.name.split("/")[:-1] for entry in entries]
    level, splits = _split_level(root, folders, treatment)
    if level is None and with_labels and treatment > 1:
        _check_train_is_a_class(root, folders)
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
            split = None if level is None else splits[own[level]]
            catalogue.members.append(Member(entry, rest[0] if labelled else None, split))
    return catalogue


def class_names(labels: Iterable[str]) -> list[str]:
    """Name each class in its commonest spelling, since letter case makes no new class. Numbers sort by value."""
    spellings: dict[str, str] = {}
    for label, _ in Counter(labels).most_common():
        spellings.setdefault(label.casefold(), label)
    order = sorted(spellings, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(30), name) + f"\0{name}")
    return [spellings[name] for name in order]


def check_are_classes(labels: list[str], where: object) -> None:
    """Refuse labels that are measurements, each of which would become a class of its own."""
    counts = Counter(labels)
    numbers = [
        re.fullmatch(r"([-+]?\d+([.,]\d+)?(e[-+]?\d+)?) ?([a-zµ°%]{1,2}[23²³]?)?", label, re.I) for label in counts
    ]
    if len(counts) < 5 or sum(map(bool, numbers)) < 0.9 * len(counts):
        return
    values = [float(number[1].replace(",", ".")) for number in numbers if number]
    are_mostly_single = 2 * len(counts) > len(labels)
    if all(value.is_integer() for value in values):
        are_ids = max(values) - min(values) < len(values) or all(re.match(r"0\d", label) for label in counts)
        are_measurements = are_mostly_single and not are_ids
    else:
        are_measurements = are_mostly_single or len(counts) > _MAX_CLASSES_OF_FRACTIONS
    if are_measurements:
        raise InputError(
            f"The labels in {where} look like measurements, not classes: {len(labels):,} shapes have {len(counts):,} "
            f"different numbers ({', '.join(list(counts)[:3])}, …). Predict them with task=regression, group "
            "them into ranges with names, or choose another column with data.label_column."
        )


def _split_level(root: Path, folders: list[list[str]], treatment: int) -> tuple[int | None, dict[str, str | None]]:
    """Return the level of folders that names splits, and those splits.

    A class may be called `train`, so all must do so.
    """
    for level in range(max(map(len, folders))):
        splits = splits_named((own[level] for own in folders if len(own) > level), treatment)
        if None not in splits.values():
            return level, splits
        if len(set(splits.values())) > 2:
            raise _unclear(root, min(name for name, split in splits.items() if not split))
    return None, {}


def _check_train_is_a_class(root: Path, folders: list[list[str]]) -> None:
    """Refuse `train` as a class where it and a folder beside it hold the same classes, or are both in each class."""
    for level in range(max(map(len, folders))):
        around: dict[str, set[tuple[str, ...]]] = defaultdict(set)
        for own in folders:
            if len(own) > level:
                around[own[level]].add((*own[:level], *own[level + 1 : level + 2]))
        splits = splits_named(around)
        known = set().union(*(around[name] for name, split in splits.items() if split))
        alike = (name for name, own in around.items() if len(own & known) >= min(2, len(own)))
        if len(known) > 1 and (others := [name for name in alike if not splits[name]]):
            raise _unclear(root, min(others))


def _unclear(root: Path, folder: str) -> InputError:
    return InputError(
        f"{root} has a folder named {folder} beside those of its splits, so it is unclear which shapes are "
        "for training. Rename it to train, val or test, or move it away."
    )
