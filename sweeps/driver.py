"""The driver of a sweep: it checks the data, starts or joins Ray, has the runs done, and registers the winner."""

import math
import signal
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich.console import Console

from graphter.cli.progress import terminal_reporter
from graphter.io.history import read_history
from graphter.io.storage import Location
from graphter.training.checkpoints import restore_history
from sweeps.background import repeating
from sweeps.config.spec import Spec
from sweeps.execution import ray_session
from sweeps.execution.head_watch import watching_the_head
from sweeps.execution.ray_log import chatter_to
from sweeps.records import Sweep
from sweeps.records.claim import claimed
from sweeps.report.progress import following
from sweeps.search import scheduler, warm_start
from sweeps.tracking.store import Store
from sweeps.tracking.syncing import LiveSync, trials_known
from sweeps.trial import preflight

_TRACKING_SECONDS = _CLOCK_SECONDS = 10.0


def run_sweep(spec: Spec, storage: Location, retry_failed: bool) -> Sweep:
    """Run a sweep to its end. This takes over the process's signals, streams and environment."""
    _interrupt_on_signals()
    with terminal_reporter() as reporter:
        found = preflight.inspect(spec, reporter)
    spec = Sweep.settled(storage / spec.name, spec, found.data)
    earlier_trials = warm_start.find(spec, found.inputs, found.folds, storage)
    store = Store.of(storage, local=ray_session.is_on_one_machine())
    with claimed(storage / spec.name, store.identity) as claim:
        sweep = Sweep.begin(storage / spec.name, spec, *found)
        mend(sweep, store)
        warm_start.copy_in(sweep, earlier_trials)
        for run in scheduler.retries(sweep) if retry_failed else []:
            sweep.write(run)
        with chatter_to(sweep.log) as output:
            tracking = LiveSync(sweep, store, output)
            try:
                if scheduler.next_run(sweep, in_time=_seconds_left(sweep) > 0):
                    _work(sweep, claim, tracking, output)
            except BaseException:
                traceback.print_exc()  # into the log
                tracking.close(register=False)
                raise
            registered = tracking.close(register=True)
            from sweeps.report.files import write_report  # only now does it know the line that loads the winner

            write_report(sweep, sweep.path, active=False)
            if registered:
                tracking.close(register=False)
            if _seconds_left(sweep) <= 0 and (left := scheduler.trials_left(sweep)):
                output.print(f"search.time_budget is spent, with {left} trials untried. A larger one goes on.")
    return sweep


def mend(sweep: Sweep, store: Store) -> None:
    """Write again what damaged records have lost, as far as other files tell it."""
    if sweep.trials_counted() is None:  # the last trials' folders may have been deleted since
        sweep.count_trials(max(sweep.next_number(), trials_known(sweep, store)))
    for run in scheduler.started_runs(sweep, sweep.trials()):
        sweep.mend(run)
        for folder in sweep.repeat_folders(run) if run.pretrains and run.scores else []:
            if len(read_history(folder)) < run.scores[-1].epoch:
                restore_history(folder)
    sweep.seconds_spent(), sweep.registration()  # any damage is reported before the log takes all output


def _work(sweep: Sweep, claim: Location, tracking: LiveSync, output: Console) -> None:
    private = not ray_session.joins_cluster()
    output.print(f"{'Starting' if private else 'Joining'} Ray. Its log is {sweep.log}")
    with ray_session.connected(), watching_the_head(private, sweep.log, output):
        from sweeps.execution import capacity, node_check, tuner

        _interrupt_on_signals()  # again: ray.init installs its own
        left = scheduler.trials_left(sweep)
        placement = capacity.room_for(sweep.spec, scheduler.most_at_once(sweep), private, output)
        if not private:
            node_check.check_nodes(sweep, claim, placement, output)
        output.print(
            f"Sweep {sweep.spec.name}: {left} of {sweep.spec.trial_limit} trials to go, "
            f"{placement.concurrent_trials} at a time, each on {placement}."
        )
        with _clocked(sweep), following(sweep, output), repeating(tracking.update, _TRACKING_SECONDS):
            tuner.run_search(sweep, placement, time.monotonic() + _seconds_left(sweep))


def _seconds_left(sweep: Sweep) -> float:
    budget = sweep.spec.search and sweep.spec.search.time_budget
    return budget - sweep.seconds_spent() if budget else math.inf


@contextmanager
def _clocked(sweep: Sweep) -> Iterator[None]:
    """Add the time in this block to the sweep's, also if the driver is killed."""
    origin = time.monotonic() - sweep.seconds_spent()

    def record() -> None:
        sweep.write_seconds_spent(time.monotonic() - origin)

    try:
        with repeating(record, _CLOCK_SECONDS):
            yield
    finally:
        with suppress(OSError):
            record()


def _interrupt_on_signals() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
