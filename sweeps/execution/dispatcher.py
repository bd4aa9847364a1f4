"""The driver's side of handing out runs: it reads the clock, asks the scheduler, and writes the orders."""

import math
import time
from collections.abc import Collection
from dataclasses import dataclass

from graphter.io.storage import Location
from sweeps.background import patient
from sweeps.records import Run, Sweep
from sweeps.records.clock import Clock
from sweeps.records.timetable import Timetable
from sweeps.search.allowance import Allowance, corrected
from sweeps.search.dispatch import waiting_run
from sweeps.trial.order import Order


@dataclass
class Dispatcher:
    """Turns the scheduler's decisions into orders for workers, within the time that there is."""

    sweep: Sweep
    clock: Clock
    timetable: Timetable | None
    stop_request: Location

    def allowance(self) -> Allowance:
        timetable = self.timetable and corrected(self.timetable, self.sweep)
        now = self.clock.now() if timetable else self.clock.of_runs()
        return Allowance(self.sweep.spec, now, timetable, self.stop_request.is_file())

    @patient
    def waiting(self, under_way: Collection[str] = ()) -> Run | None:
        """Return the run that a free worker would get."""
        return waiting_run(self.sweep, under_way, self.allowance())

    @patient
    def start(self, run: Run, threads: int | None = None) -> Order:
        """Record that a run is under way, and return the order for its worker."""
        allowed = self.allowance()
        left = allowed.training_ends(self.sweep.write(run)) - allowed.now
        self.clock.enter(run.stage)
        return Order(run.key, time.time() + left if math.isfinite(left) else None, self.stop_request, threads)
