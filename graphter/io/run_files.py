"""The files that a run resumes from, as far as they can be handled without torch."""

from graphter.io.storage import Location

STATE_FILE, PREVIOUS_STATE_FILE = "state.pt", "state.previous.pt"


def has_checkpoint(folder: Location) -> bool:
    return any((folder / name).is_file() for name in (STATE_FILE, PREVIOUS_STATE_FILE))


def drop_previous_state(folder: Location) -> None:
    if (folder / STATE_FILE).is_file():
        (folder / PREVIOUS_STATE_FILE).unlink(missing_ok=True)


def drop_checkpoints(folder: Location) -> None:
    """Delete the optimiser's state of a run that will never go on. Its encoder stays."""
    for name in (PREVIOUS_STATE_FILE, STATE_FILE):
        (folder / name).unlink(missing_ok=True)
