"""Chores that a thread repeats beside the main work."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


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
