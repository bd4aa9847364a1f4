"""Files that list the shapes of each split, such as the resampled ModelNet40's `modelnet40_train.txt`."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from graphter.data.folders.catalogue import Catalogue, split_named, splits_named
from graphter.data.folders.finder import Finder
from graphter.data.sources.name_lists import lines_of
from graphter.errors import InputError

_SUFFIXES = (".txt", ".csv", ".tsv", ".lst", ".list", ".json")

Listed = dict[str, list[int]]  # the shapes that each line of a list may mean


def with_split_lists(catalogue: Catalogue, files: Mapping[str, Path]) -> Catalogue:
    """Add to the catalogue the splits that the lists among `files` state, if there are any.

    Where no list is for training, that split has all other shapes. Where one is, shapes in no list are passed over.
    """
    named = {name: parts for name, path in files.items() if (parts := _series_and_word(path))}
    if not named:
        return catalogue
    finder, series = Finder(catalogue.members), defaultdict[str, dict[str, Listed]](dict)
    for name, (own, _) in named.items():
        if any((listed := {line: _shapes_on(line, finder) for line in _lines(files[name])}).values()):
            series[own][name] = listed
    if not series:
        return catalogue
    lists, members, faults = _widest(series), catalogue.members, list(catalogue.faults)
    splits, chosen = splits_named(named[name][1] for name in lists), set[tuple[int, str | None]]()
    for name, listed in lists.items():
        for place, (line, found) in enumerate(listed.items()):
            if len(found) > 1:
                both = " or ".join(members[index].entry.name for index in found[:2])
                raise InputError(f"{files[name]}: {line} may mean {both}. Give its whole path.")
            if found:
                chosen.add((found[0], splits[named[name][1]]))
            elif place or re.search(r"[/\\]|\.\w+$|^\S*\d\S*$", line):  # a first line of words is a title
                faults.append(f"{files[name]}: {line} is not among the shapes")
    unlisted = set(range(len(members))) - {index for index, _ in chosen}
    stated = set(splits.values())
    chosen |= {
        (index, members[index].split or "train")
        for index in unlisted
        if (members[index].split or "train") not in stated
    }
    left_out = [members[index].entry.name for index in sorted(unlisted - {index for index, _ in chosen})]
    return replace(
        catalogue,
        members=[
            members[index]._replace(split=split)
            for index, split in sorted(chosen, key=lambda pair: (pair[0], str(pair[1])))
        ],
        faults=faults,
        passed_over=[name for name in catalogue.passed_over if name not in lists] + left_out,
    )


def _series_and_word(path: Path) -> tuple[str, str] | None:
    """Split a name such as `modelnet40_train.txt` into what it shares with the other splits' lists, and `train`."""
    words = re.split(r"[-_. ]+", path.stem)
    places = [place for place, word in enumerate(words) if split_named(word)]
    if path.suffix.lower() not in _SUFFIXES or len(places) != 1:
        return None
    word = words.pop(places[0])
    return str(path.with_name("_".join(["*", *words]).lower())), word


def _lines(path: Path) -> list[str]:
    if path.suffix.lower() != ".json":
        return lines_of(path)
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        raise InputError(
            f"{path} is named like the list of a split, and is not JSON. Restore it, or move it away."
        ) from None
    return [str(name) for name in content] if isinstance(content, list) else []


def _shapes_on(line: str, finder: Finder) -> list[int]:
    """Find the shapes that a list names. A line may go on with a label, or start with a row's number."""
    cells = (cell.strip('" ') for cell in [line, *re.split(r"[,;\t]", line), line.rpartition(" ")[0]])
    return next((found for cell in cells if cell and (found := finder.find(cell))), [])


def _widest(series: Mapping[str, dict[str, Listed]]) -> dict[str, Listed]:
    """Return the lists that cover the most shapes. The resampled ModelNet40 also has those of ModelNet10."""
    covered = {
        key: {index for listed in lists.values() for found in listed.values() for index in found}
        for key, lists in series.items()
    }
    if sum(map(len, covered.values())) == len(set().union(*covered.values())):  # such as one pair for each class
        return {name: listed for lists in series.values() for name, listed in lists.items()}
    first, second, *_ = sorted(series, key=lambda key: -len(covered[key]))
    if not all(covered[key] < covered[first] for key in series if key != first):
        raise InputError(
            f"{min(series[first])} and {min(series[second])} belong to different ways of splitting the same shapes. "
            "Keep one set of lists in the folder."
        )
    return series[first]
