"""Ray Train workers that stay for the next trial, with torch imported and the data loaded."""

from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any

import ray
from ray.exceptions import RayActorError

from graphter.runtime import workers
from sweeps.execution import ray_train
from sweeps.execution.mailbox import Mailbox
from sweeps.execution.placement import Placement


class WorkerGroup:
    """Runs one trial after another on the same workers. An error replaces them, since their group may be broken."""

    def __init__(self, work: Callable[[str], None], placement: Placement) -> None:
        self._work, self._placement = work, placement
        self._thread = ThreadPoolExecutor(1)
        self._mailbox: Any = None
        self._fit: Future[None] | None = None

    def run(self, key: str) -> None:
        """Have the workers do the run of that key. Raises what `ray_train.fit` does."""
        while True:
            if self._fit is None or self._fit.done():
                self._mailbox = Mailbox.remote()  # type: ignore[attr-defined]
                serve = partial(_serve, self._mailbox, self._work)
                self._fit = self._thread.submit(ray_train.fit, serve, self._placement)
            handed = self._mailbox.hand_over.remote(key).future()
            wait([handed, self._fit], return_when=FIRST_COMPLETED)
            if handed.done() and not handed.exception():
                return
            try:
                self._fit.result()  # without an error, the workers left just before the trial came
            finally:
                ray.kill(self._mailbox)

    def close(self) -> None:
        if self._fit is not None and not self._fit.done():
            self._mailbox.close.remote()
        self._thread.shutdown()


def _serve(mailbox: Any, work: Callable[[str], None]) -> None:
    key = None
    while key := workers.from_leader(partial(_next_key, mailbox, key)):
        work(key)


def _next_key(mailbox: Any, finished: str | None) -> str | None:
    try:
        return ray.get(mailbox.take.remote(finished))
    except RayActorError:  # no fault of a trial's
        return None
