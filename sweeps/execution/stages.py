"""The two stages of a sweep on Ray: many runs side by side, and then the survivor's on all the hardware."""

from rich.console import Console

from graphter.config.durations import duration
from sweeps.analysis.ranking import survivor_in
from sweeps.execution import capacity, scaling, tuner
from sweeps.execution.dispatcher import Dispatcher
from sweeps.execution.placement import Placement, place
from sweeps.records.timetable import write_timetable
from sweeps.search import scheduler
from sweeps.search.budget import SEARCH_SHARE


def do_all_runs(dispatcher: Dispatcher, placement: Placement, private: bool, output: Console) -> None:
    """Have the search and its finals done in `placement`, and then any survivor's runs."""
    sweep, table = dispatcher.sweep, dispatcher.timetable
    spec, candidates = sweep.spec, []
    if table and spec.stretches and table.workers is None:
        seconds = (1 - SEARCH_SHARE) * (table.end - dispatcher.clock.now())
        candidates = scaling.worth_timing(spec, capacity.nodes_up(), seconds)
    if (first := dispatcher.waiting()) and not first.is_last:
        left = f"{scheduler.trials_left(sweep)} of {spec.trial_limit} trials to go"
        if table and spec.search and spec.search.trials is None:
            left = f"trials for {duration(max(0, table.search - dispatcher.clock.now()))} at most"
        output.print(f"Sweep {spec.name}: {left}, {placement.concurrent_trials} at a time, each on {placement}.")
        # A private Ray has nobody else to give CPUs to, so a worker that is warm can simply take them all.
        stays = private and placement.workers == 1 and not candidates
        tuner.do_runs(dispatcher, placement, _threads(dispatcher, _alone(dispatcher)) if stays else None)
    if (last := dispatcher.waiting()) and last.is_last:
        if table and candidates and (survivor := survivor_in(sweep.trials())) and not dispatcher.allowance().stopped:
            dispatcher.clock.enter("start")
            config = spec.config(survivor.params)
            workers = scaling.fastest_workers(sweep, config, candidates, table.costs.survivor_epoch)
            dispatcher.timetable = table.model_copy(update={"workers": workers})
            write_timetable(sweep.path, dispatcher.timetable)
        alone = _alone(dispatcher)
        output.print(f"Sweep {spec.name}: one model, on {alone}.")
        tuner.do_runs(dispatcher, alone, _threads(dispatcher, alone))


def _alone(dispatcher: Dispatcher) -> Placement:
    """Return the survivor's placement: on the workers that were timed as fastest, if today's nodes hold them."""
    spec, nodes, table = dispatcher.sweep.spec, capacity.nodes_up(), dispatcher.timetable
    timed = scaling.on_workers(spec, nodes, table.workers) if table and table.workers else None
    return timed if timed and timed.fits else place(spec, nodes, 1)


def _threads(dispatcher: Dispatcher, alone: Placement) -> int:
    most, table = max(1, int(alone.cpus)), dispatcher.timetable
    return min(most, table.costs.threads) if table and dispatcher.sweep.spec.survivor else most
