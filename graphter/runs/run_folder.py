"""A run's folder belongs to the settings and data that it was started with."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path

import yaml

from graphter.config import settings
from graphter.config.members import plugins_in
from graphter.config.run_record import RunRecord, read_record, write_record
from graphter.config.tree import LENGTH, PLACES, Config, resolved_config
from graphter.errors import InputError
from graphter.io.history import METRICS_FILE
from graphter.io.run_files import STATE_FILE
from graphter.io.storage import Location, exclusive, remove_partial_files, write_atomically
from graphter.models.files import ENCODER_FILE, MODEL_FILE
from graphter.runtime import workers

_CONFIG_FILE = "config.yaml"
_OWN_FILES = (_CONFIG_FILE, METRICS_FILE, STATE_FILE, ENCODER_FILE, MODEL_FILE)


def local(out: str | PathLike[str]) -> Path:
    if re.match(r"\w\w+:/", str(out)):  # a Path has already dropped the second slash
        raise InputError("--out is an address, and only sweeps can be kept in S3. Give a folder.")
    return Path(out).absolute()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other runs out of `folder`. Only the leader needs to see it."""
    with ExitStack() as stack:
        workers.from_leader(lambda: stack.enter_context(exclusive(folder)))
        yield


def inputs_of(folder: Location) -> dict[str, str]:
    """Return the fingerprints of what the run in `folder` read."""
    if not (record := read_record(folder)):
        raise InputError(f"{folder} is not the folder of a run. Give one that `pretrain`, `probe` or a sweep made.")
    return record.inputs


def claim(folder: Location, command: str, config: Config, inputs: dict[str, str], ignore: tuple[str, ...]) -> None:
    """Start a run in `folder`, or confirm that the run there is this one.

    `inputs` holds fingerprints of what the run reads. The keys in `ignore` do not affect its result.
    """
    given = config.model_dump()
    if saved := read_record(folder):
        if saved.command != command:
            raise InputError(f"{folder} holds a {saved.command} run. Choose another --out.")
        changes = settings.differences(resolved_config(saved.config).model_dump(), given, (*ignore, "device", *PLACES))
        changes = changes or settings.changed_inputs(saved.inputs, inputs)
        if changes:
            raise InputError(
                f"{folder} holds a run with other settings: {changes}. "
                "Leave those out to resume it, or choose another --out."
            )
        remove_partial_files(folder)
    else:
        for name in _OWN_FILES:
            if (folder / name).exists():
                raise InputError(f"{folder} is not a run, and its {name} would be lost. Choose another --out.")
        folder.mkdir(parents=True, exist_ok=True)
        write_record(folder, RunRecord(command, inputs, given))
    if not (folder / _CONFIG_FILE).exists():
        _write_config(folder, config)


def record_length(folder: Location, config: Config) -> None:
    """Note that the run in `folder` is now to be as long as `config` says."""
    record, given = read_record(folder), settings.flat(config.model_dump())
    length = {key: given[key] for key in LENGTH}
    if record and any(record.config.get(key) != value for key, value in length.items()):
        _write_config(folder, config)
        write_record(folder, record._replace(config=settings.nested(record.config | length)))


def _write_config(folder: Location, config: Config) -> None:
    given = config.model_dump()
    if plugins := sorted({plugin.name for plugin in plugins_in(config).values() if plugin.source}):
        given["plugins"] = plugins  # this file is read only if a user gives it as an input
    write_atomically(folder / _CONFIG_FILE, yaml.safe_dump(given, sort_keys=False))
