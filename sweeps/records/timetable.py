"""How a deadline is to be met: what runs cost here, and when each stage ends. A killed sweep continues with it."""

from typing import Any

from graphter.config.settings import Section
from graphter.io.storage import Format, Location
from sweeps.records.reading import as_a, read_if_whole

_TIMETABLE, _FILE = Format("graphter.timetable", 1), "timetable.json"


class Costs(Section):
    """The seconds that the pieces of a sweep take for one seed, as a few real steps foretell them."""

    epoch: float  # of a trial or a finalist
    probe: float  # of a trial
    finalist_probe: float = 0.0
    on_val: float = 0.0  # scoring a finalist's model on each shape of that split
    on_test: float = 0.0
    comparisons: tuple[float, ...] = ()  # each probe of `finalists.compare`, with its test
    survivor_epoch: float = 0.0  # on all threads that help
    survivor_probe: float = 0.0  # with its test
    threads: int = 1  # with which the survivor trains fastest


class Timetable(Section):
    """The times, on the sweep's clock, by which its stages are over."""

    basis: dict[str, Any]  # the settings that it was laid out for
    costs: Costs
    at_once: int  # runs
    began: float  # when the first run was expected to start
    new_trials: float
    search: float
    finals: float
    end: float  # of the last run. Registering and the report follow
    workers: int | None = None  # on which the survivor trains fastest, once that has been measured


def read_timetable(folder: Location) -> Timetable | None:
    return read_if_whole(_TIMETABLE, folder / _FILE, as_a(Timetable), "What is left of the budget is shared out anew.")


def write_timetable(folder: Location, timetable: Timetable) -> None:
    _TIMETABLE.write_json(folder / _FILE, timetable.model_dump())
