"""The driver of a sweep: it checks the data, starts or joins Ray, has the runs done, and registers the winner."""

import signal
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

from rich.console import Console

from graphter.io.history import read_history
from graphter.io.storage import Location
from graphter.training.checkpoints import restore_history
from sweeps.background import repeating
from sweeps.config.spec import Spec
from sweeps.ending import always_closed
from sweeps.execution import ray_session
from sweeps.execution.dispatcher import Dispatcher
from sweeps.execution.ray_log import chatter_to
from sweeps.preparation import Prepared, prepare
from sweeps.records import Sweep
from sweeps.records.claim import claimed, stop_request
from sweeps.records.clock import Clock, read_stages
from sweeps.records.timetable import Timetable, read_timetable, write_timetable
from sweeps.report.progress import following
from sweeps.search import budget, scheduler, warm_start
from sweeps.tracking.addresses import with_working_address
from sweeps.tracking.store import Store
from sweeps.tracking.syncing import LiveSync, trials_known

_TRACKING_SECONDS = 10.0
_CLOCK_SECONDS, _CLOCK_SHARE = 10.0, 0.005  # a kill loses no more of a budget than the lesser of these


def run_sweep(spec: Spec, storage: Location, retry_failed: bool, clock: Clock) -> Sweep:
    """Run a sweep to its end. This takes over the process's signals, streams and environment."""
    _interrupt_on_signals()
    with ExitStack() as stack:
        prepared = prepare(spec, storage, clock, stack)
        _interrupt_on_signals()  # again: ray.init installs its own
        spec, found, path = prepared.spec, prepared.found, storage / spec.name
        earlier_trials = warm_start.find(spec, found.inputs, found.folds, storage)
        store = Store.of(storage, local=ray_session.is_on_one_machine())
        claim = stack.enter_context(always_closed(claimed(path, store.identity)))
        sweep = Sweep.begin(path, spec, *found)
        clock.add(read_stages(path))
        mend(sweep, store)
        warm_start.copy_in(sweep, earlier_trials)
        for run in scheduler.retries(sweep) if retry_failed else []:
            sweep.write(run)
        dispatcher = Dispatcher(sweep, clock, take_up(sweep, prepared, clock.now()), stop_request(claim))
        _run_and_register(dispatcher, claim, store, stack.enter_context(always_closed(chatter_to(sweep.log))))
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
    sweep.registration()  # any damage is reported before the log takes all output


def take_up(sweep: Sweep, prepared: Prepared, now: float) -> Timetable | None:
    """Return the timetable to keep to, and resume the runs that were cut, if there is time for them now."""
    spec, timetable = sweep.spec, read_timetable(sweep.path) if sweep.spec.deadline else None
    if prepared.costs:
        timetable = budget.lay_out(spec, prepared.costs, now, prepared.at_once)
    if timetable is None or (spec.deadline or 0) >= budget.least_budget(spec, timetable.costs, now):
        causes = ("stop", "budget") if prepared.costs or timetable is None else ("stop",)
        for run in scheduler.given_more_time(sweep, causes):
            sweep.write(run)
    if timetable and prepared.costs:  # last, so that a kill in between does not leave those runs cut
        write_timetable(sweep.path, timetable)
    return timetable


def _run_and_register(dispatcher: Dispatcher, claim: Location, store: Store, output: Console) -> None:
    sweep, clock = dispatcher.sweep, dispatcher.clock
    tracking, has_work = LiveSync(sweep, store, output), dispatcher.waiting() is not None
    with always_closed(_clocked(sweep, clock)) if has_work else ExitStack():
        if has_work:
            with always_closed(_tracked_on_failure(tracking)):
                _work(dispatcher, claim, tracking, output)
        registered = tracking.close(register=True)  # Ray's shutdown can end a process in which another thread is busy
        from sweeps.report.files import write_report  # only now does it know the line that loads the winner

        if has_work:
            clock.save(sweep.path)
        write_report(sweep, sweep.path, result=replace(with_working_address(sweep), active=False))
        if registered:
            tracking.close(register=False)
    allowed, spec = dispatcher.allowance(), sweep.spec
    could_go_on = not has_work if spec.deadline else scheduler.trials_left(sweep) > 0
    if could_go_on and not (allowed.starts_trials or allowed.stopped):
        table = dispatcher.timetable
        larger = f"At least {budget.enough(spec, table.costs, clock.now())}" if table else "A larger one"
        output.print(f"search.time_budget is spent. {larger} goes on.")


def _work(dispatcher: Dispatcher, claim: Location, tracking: LiveSync, output: Console) -> None:
    sweep, private = dispatcher.sweep, not ray_session.joins_cluster()
    output.print(f"{'Starting' if private else 'Joining'} Ray. Its log is {sweep.log}")
    with ray_session.connected():
        from sweeps.execution import capacity, node_check, stages

        _interrupt_on_signals()  # again: ray.init installs its own
        placement = capacity.room_for(sweep.spec, scheduler.most_at_once(sweep), private, output)
        if not private:
            node_check.check_nodes(sweep, claim, placement, output)
        with (
            always_closed(following(sweep, dispatcher.clock, output)),
            always_closed(repeating(tracking.update, _TRACKING_SECONDS)),
        ):
            stages.do_all_runs(dispatcher, placement, private, output)
            dispatcher.clock.enter("closing")


@contextmanager
def _tracked_on_failure(tracking: LiveSync) -> Iterator[None]:
    try:
        yield
    except BaseException:
        traceback.print_exc()  # into the log
        tracking.close(register=False)
        raise


@contextmanager
def _clocked(sweep: Sweep, clock: Clock) -> Iterator[None]:
    """Keep the clock on record during the block, so that its time counts even if the driver is killed."""
    seconds = min(_CLOCK_SECONDS, max(1, _CLOCK_SHARE * sweep.spec.budget)) if sweep.spec.budget else _CLOCK_SECONDS
    try:
        with suppress(OSError):
            clock.save(sweep.path)
        with repeating(lambda: clock.save(sweep.path), seconds):
            yield
    finally:
        with suppress(OSError):
            clock.save(sweep.path)


def _interrupt_on_signals() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
