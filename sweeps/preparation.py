"""All that comes before a sweep's folder is touched: `auto`'s choices, checking the data, and timing for a deadline."""

import sys
from contextlib import ExitStack
from functools import cache, partial
from typing import NamedTuple

from graphter.cli.output import console
from graphter.cli.progress import terminal_reporter
from graphter.data.dataset import Dataset
from graphter.io.storage import Location
from graphter.runtime.reporter import Reporter
from sweeps import auto
from sweeps.config.spec import Spec
from sweeps.ending import always_closed
from sweeps.execution import helping, ray_session
from sweeps.execution.measuring import Machines
from sweeps.records import Sweep
from sweeps.records.clock import Clock
from sweeps.records.timetable import Costs, read_timetable
from sweeps.search import budget
from sweeps.trial import preflight, timing
from sweeps.trial.preflight import Inspection


class Prepared(NamedTuple):
    """A spec that is ready to run."""

    spec: Spec
    found: Inspection
    costs: Costs | None = None  # if a deadline has to be laid out anew
    at_once: int = 1


def prepare(spec: Spec, storage: Location, clock: Clock, stack: ExitStack) -> Prepared:
    """Settle and check a spec. A cluster that has to be timed is joined for as long as `stack` lasts.

    Raises:
        InputError: If the data is bad, or a new sweep's budget too small.
    """
    path, output, costs = storage / spec.name, console(sys.stderr), None
    helping.exchange_shapes_in(storage)

    @cache
    def machines() -> Machines:
        output.print("Timing a few steps.")
        if not ray_session.joins_cluster():
            return Machines.here(spec)
        stack.enter_context(ray_session.connected())
        return Machines.of_the_cluster(spec, output)

    with always_closed(terminal_reporter()) as reporter:
        if spec.unsettled:
            own = Reporter() if machines().is_cluster else reporter
            settle = partial(auto.settle, spec, machines().hardware(spec), clock.now(), own)
            spec, costs, screening_seconds = machines().call(spec, settle)
            clock.add({"start": -screening_seconds, "screening": screening_seconds})
            budget.require_enough(spec, costs, clock.now())
            for label, sentence in spec.reasons.items():
                output.print(f"{label}: {sentence}.")
        helping.ask_for_help(spec, stack)
        found = preflight.inspect(spec, reporter)
    spec, stored = Sweep.settled(path, spec, found.data), read_timetable(path)
    if not spec.deadline or (stored and stored.basis == budget.basis_of(spec)):
        return Prepared(spec, found)
    hardware = machines().hardware(spec)
    if costs is None:
        costs = machines().call(spec, partial(_time_a_typical_run, spec, hardware, found))
        if not Sweep.is_at(path):
            budget.require_enough(spec, costs, clock.now())
    return Prepared(spec, found, costs, hardware.at_once)


def _time_a_typical_run(spec: Spec, hardware: timing.Hardware, found: Inspection) -> Costs:
    network, data = spec.default or timing.typical_networks(spec, 1)[0], Dataset(spec.config().data)
    return timing.time_runs(spec, network, data, hardware, found.folds, found.data["survivor_folds"])[0]
