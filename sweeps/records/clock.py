"""A sweep's clock: the time of all its commands together, and the stages that it went into."""

import time
from typing import Any

from graphter.io.storage import Format, Location
from sweeps.records.reading import read_if_whole

# In the order in which they come, with their names for people.
STAGES = {
    "start": "reading the data, timing and starting Ray",
    "screening": "untrained probes",
    "search": "the search",
    "finals": "the finals",
    "baseline": "the untrained baseline",
    "stretch": "training the survivor",
    "head": "its head and its test",
    "closing": "registering and the report",
}
_CLOCK, _FILE = Format("graphter.clock", 1), "clock.json"


def read_stages(folder: Location) -> dict[str, float]:
    """Return the seconds that each stage has taken so far."""

    def read(content: dict[str, Any]) -> dict[str, float]:
        stages = content.get("stages") or {"search": content["seconds"]}
        return {stage: stages[stage] + 0.0 for stage in STAGES if stage in stages}

    return read_if_whole(_CLOCK, folder / _FILE, read, "The time budget starts anew.") or {}


class Clock:
    """Counts a command's seconds from when it is made. Another thread may read and save it."""

    def __init__(self) -> None:
        self._state: tuple[dict[str, float], str, float] = ({}, "start", time.monotonic())  # swapped as a whole

    def add(self, stages: dict[str, float]) -> None:
        """Count seconds that were spent elsewhere, such as by earlier commands."""
        done, stage, since = self._state
        self._state = {name: done.get(name, 0) + stages.get(name, 0) for name in done | stages}, stage, since

    def enter(self, stage: str) -> None:
        self._state = self.stages(), stage, time.monotonic()

    def stages(self) -> dict[str, float]:
        done, stage, since = self._state
        return done | {stage: done.get(stage, 0) + time.monotonic() - since}

    def now(self) -> float:
        return sum(self.stages().values())

    def of_runs(self) -> float:
        """Return the seconds in which runs were under way. A budget that is no deadline counts only those."""
        return sum(seconds for stage, seconds in self.stages().items() if stage not in ("start", "closing"))

    def save(self, folder: Location) -> None:
        stages = self.stages()
        _CLOCK.write_json(folder / _FILE, {"seconds": sum(stages.values()), "stages": stages})
