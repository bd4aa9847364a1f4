"""Chores that are repeated: by a thread beside the main work, or after a passing fault."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps

_PAUSES = (0.1, 1.0, 4.0)


@contextmanager
def repeating(work: Callable[[], object], seconds: float) -> Iterator[None]:
    """Call `work` every few seconds while the block runs. An error costs only that round.

    Each new sort of error is logged once. A storage that is full or away is not, since the trials report that.
    """
    stop, logged = threading.Event(), set()

    def repeat() -> None:
        while not stop.wait(seconds):
            try:
                work()
            except Exception as error:
                if not isinstance(error, OSError) and type(error) not in logged:
                    logged.add(type(error))
                    logging.getLogger(__name__).exception("A background task failed, and will be tried again.")

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def patient[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Make a function try again after an OSError, as a network's file system may give for a moment."""

    @wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        for pause in _PAUSES:
            with suppress(OSError):
                return function(*arguments, **keywords)
            time.sleep(pause)
        return function(*arguments, **keywords)

    return call
