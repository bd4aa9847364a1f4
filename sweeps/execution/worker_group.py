"""Ray Train workers that stay for the next trial, with torch imported and the data loaded."""

import pickle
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
from sweeps.trial.order import Order


class WorkerGroup:
    """Runs one trial after another on the same workers. An error replaces them, since their group may be broken."""

    def __init__(self, work: Callable[[Order], None], placement: Placement) -> None:
        self._work, self._placement = work, placement
        self._thread = ThreadPoolExecutor(1)
        self._mailbox: Any = None
        self._fit: Future[None] | None = None

    def run(self, order: Order) -> None:
        """Have the workers do a run. Raises what `ray_train.fit` does."""
        while True:
            if self._fit is None or self._fit.done():
                self._mailbox = Mailbox.remote()  # type: ignore[attr-defined]
                serve = partial(_serve, self._mailbox, self._work)
                self._fit = self._thread.submit(ray_train.fit, serve, self._placement)
            handed = self._mailbox.hand_over.remote(pickle.dumps(order)).future()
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


def _serve(mailbox: Any, work: Callable[[Order], None]) -> None:
    order = None
    while order := workers.from_leader(partial(_next_order, mailbox, order is not None)):
        work(order)


def _next_order(mailbox: Any, has_finished_one: bool) -> Order | None:
    try:
        packed = ray.get(mailbox.take.remote(has_finished_one))
        return packed and pickle.loads(packed)
    except RayActorError:  # no fault of a trial's
        return None
