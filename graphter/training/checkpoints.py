"""The state that a run resumes from. The one before it is kept until the run ends, in case the newest is damaged."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from graphter.errors import InputError
from graphter.io.history import read_history, write_history
from graphter.io.run_files import PREVIOUS_STATE_FILE, STATE_FILE
from graphter.io.storage import Format, Location
from graphter.io.tensor_files import read_tensors, write_tensors

_DECODER_IN_VERSION_1 = re.compile(r"^(?=(tail|decoder)\.)")  # it lay beside the encoder
_STATE = Format("graphter.state", 2)


def write_state(folder: Location, state: Mapping[str, Any]) -> None:
    newest = folder / STATE_FILE
    if newest.is_file():
        newest.replace(folder / PREVIOUS_STATE_FILE)  # type: ignore[arg-type]
    write_tensors(newest, _STATE.stamp(state))


def read_state(folder: Location) -> dict[str, Any] | None:
    """Return the newest whole state, or None to start from the beginning."""
    damaged: dict[Location, InputError] = {}
    state = None
    for path in (folder / STATE_FILE, folder / PREVIOUS_STATE_FILE):
        if state is None and path.is_file():
            try:
                stored = read_tensors(path, "Restore it from a copy, or delete it to start again.", verify=True)
            except InputError as error:
                damaged[path] = error
            else:
                state = _STATE.check(stored, path)
                if stored["version"] == 1:
                    state["network"] = {
                        _DECODER_IN_VERSION_1.sub("objectives.0.", key): value
                        for key, value in state["network"].items()
                    }
    if state is None and damaged and len(read_history(folder)) > 1:  # too much to repeat without asking
        raise next(iter(damaged.values()))
    for path in damaged:  # or the next save would keep it in place of the whole one
        path.unlink()
    return state


def restore_history(folder: Location) -> None:
    """Write metrics.jsonl again from the saved state, which holds the same rows."""
    with suppress(InputError):
        if state := read_state(folder):
            write_history(folder, state["position"]["history"])
