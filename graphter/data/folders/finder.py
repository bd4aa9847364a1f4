"""Finding the shape that a table or a list names."""

from collections import defaultdict
from pathlib import PurePosixPath
from posixpath import commonpath, dirname

from graphter.clouds.reading import READERS
from graphter.data.folders.catalogue import Member
from graphter.data.folders.listing import printable


class Finder:
    """The shapes that a cell may mean: by their path's end, in any letter case, with or without the extension."""

    def __init__(self, members: list[Member]) -> None:
        self._exact = {member.entry.name: index for index, member in enumerate(members)}
        self._by_ending: dict[str, list[int]] = defaultdict(list)
        self._whole: dict[str, list[int]] = defaultdict(list)
        above = commonpath([dirname(name.casefold()).lstrip("/") for name in self._exact] or [""])  # as from an archive
        for name, index in self._exact.items():
            for form in {name.casefold(), _without_format(name.casefold())}:
                for whole in {form, form.removeprefix(f"{above}/")}:
                    self._whole[whole].append(index)
                for ending in _endings(form):
                    self._by_ending[ending].append(index)

    def find(self, cell: str) -> list[int]:
        name = printable(cell).replace("\\", "/").removeprefix("./")
        if name in self._exact:
            return [self._exact[name]]
        endings = _endings(name.casefold())  # the cell may start above the folder, too
        found = self._whole.get(endings[0]) or self._by_ending.get(endings[0])
        return found or next((self._whole[ending] for ending in endings if ending in self._whole), [])


def _without_format(name: str) -> str:
    suffix = PurePosixPath(name).suffix
    return name.removesuffix(suffix) if suffix in READERS else name


def _endings(name: str) -> list[str]:
    parts = name.split("/")
    return ["/".join(parts[first:]) for first in range(len(parts))]
