"""run.json: the command, settings and inputs that a run's folder belongs to. Reading it needs no torch."""

from typing import NamedTuple

from graphter.config.settings import Tree
from graphter.config.tree import recorded_settings, settings_to_continue
from graphter.errors import DamagedError
from graphter.io.storage import Format, Location

RUN_FILE = "run.json"
_RUN = Format("graphter.run", 2)


class RunRecord(NamedTuple):
    """What run.json holds: how a run was started, and on which inputs."""

    command: str
    inputs: dict[str, str]  # fingerprints
    config: Tree  # under dotted keys, once it has been read


def read_record(folder: Location) -> RunRecord | None:
    """Return the record of the run in `folder`, if there is one."""
    if not (path := folder / RUN_FILE).is_file():
        return None
    stored = _RUN.read_json(path)
    try:
        return RunRecord(stored["command"], stored["inputs"], recorded_settings(stored["config"]))
    except (KeyError, AttributeError):
        raise DamagedError(f"{path} is damaged: it lacks the run's settings. Restore it from a copy.") from None


def write_record(folder: Location, record: RunRecord) -> None:
    _RUN.write_json(folder / RUN_FILE, record._asdict())


def stored_settings(folder: Location, command: str, given: Tree, probe_points: int | None = None) -> Tree:
    """Return the settings of the run in `folder`, which stand in for all that are not `given`. Empty for a new run.

    So the same command continues a run whatever has become of the defaults.
    """
    record = read_record(folder)
    return settings_to_continue(record.config, given, probe_points) if record and record.command == command else {}
