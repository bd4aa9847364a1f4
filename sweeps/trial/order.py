"""What the driver tells a worker: which run to do, and when to stop training it."""

import time
from contextlib import suppress
from typing import NamedTuple

from graphter.io.s3 import S3Path
from graphter.io.storage import Location
from graphter.runtime.reporter import Reporter
from sweeps.records import Cut

_LOOK_SECONDS, _LOOK_SECONDS_IN_S3 = 0.5, 3.0


class Order(NamedTuple):
    """One run for a worker."""

    key: str
    until: float | None = None  # as `time.time` tells it, so the nodes' clocks must agree
    stop_request: Location | None = None  # a file that ends training once it is there
    threads: int | None = None  # if the run may use more than its worker's share of the CPUs


class Timekeeper(Reporter):
    """Ends training when an order says so."""

    def __init__(self, order: Order) -> None:
        self._order, self._next_look, self._is_stopped = order, 0.0, False

    @property
    def cut(self) -> Cut:
        """What is to blame if training has been ended. Another worker may have been the first to see it."""
        self._next_look = 0.0
        return "stop" if self._is_asked_to_stop() else "budget"

    def should_end(self) -> bool:
        return (self._order.until is not None and time.time() >= self._order.until) or self._is_asked_to_stop()

    def _is_asked_to_stop(self) -> bool:
        if (request := self._order.stop_request) and not self._is_stopped and time.monotonic() >= self._next_look:
            with suppress(OSError):  # the next save will tell if the storage is really away
                self._is_stopped = request.is_file()
            self._next_look = time.monotonic() + (_LOOK_SECONDS_IN_S3 if isinstance(request, S3Path) else _LOOK_SECONDS)
        return self._is_stopped
