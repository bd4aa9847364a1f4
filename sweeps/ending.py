"""Ending the process in good order from any thread, when the main thread may be stuck in a call that never returns."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any, NoReturn

import psutil

from graphter.errors import RunError

_open: list[AbstractContextManager[Any]] = []
_ending = threading.RLock()


@contextmanager
def always_closed[Value](manager: AbstractContextManager[Value]) -> Iterator[Value]:
    """Enter `manager`, and have `abandon` close it if the block does not. Closing it must not call Ray."""
    with manager as value:
        _open.append(manager)
        try:
            yield value
        finally:
            with _ending:  # waits for ever once the process is being abandoned, so nothing is closed twice
                _open.remove(manager)


def abandon(error: RunError) -> NoReturn:
    """Pass `error` through all that is `always_closed`, as if it had been raised there, and exit with status 1.

    The processes that this one has started are killed.
    """
    _ending.acquire()
    try:
        with ExitStack() as stack:
            stack.callback(_kill_descendants)  # last, since Ray ends this process when it misses them
            stack.callback(sys.stdout.flush)
            for manager in _open:
                stack.push(manager)
            raise error
    finally:
        os._exit(1)


def _kill_descendants() -> None:
    for process in reversed(psutil.Process().children(recursive=True)):
        with suppress(psutil.Error):
            process.kill()
