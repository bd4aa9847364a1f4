"""Running a command in a process of its own, without Python's two costliest chores for one that has imported torch.

Full garbage collections walk through all the imported libraries again and again, and the exit frees them object by
object. Together that is a quarter of a short command's time.
"""

import atexit
import gc
import os
import sys
from contextlib import suppress
from importlib import import_module

_RARELY = (2000, 10, 1000)  # young objects are still collected soon, so that no cycle holds on to tensors


def run_command(module: str, name: str) -> None:
    """Import the module's `app`, run it as the program `name`, and end the process."""
    statuses: list[int] = []
    gc.set_threshold(*_RARELY)
    atexit.register(_leave, statuses)  # before any library's, so that it is called after them
    try:
        import_module(module).app(prog_name=name)
    except SystemExit as ended:
        statuses += [ended.code] if isinstance(ended.code, int) else []
        raise


def _leave(statuses: list[int]) -> None:
    with suppress(OSError, ValueError):  # Python's own exit then reports that the output was lost
        sys.stdout.flush()
        sys.stderr.flush()
        for status in statuses:
            os._exit(status)
