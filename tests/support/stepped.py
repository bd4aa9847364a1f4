"""A sweep under a deadline, without Ray and without real time: each step of pretraining takes one second."""

from types import SimpleNamespace

import pytest
import torch

from graphter.training.step import Step
from sweeps import driver
from sweeps.execution import dispatcher as dispatching
from sweeps.preparation import Prepared
from sweeps.records import Sweep
from sweeps.records import clock as clocks
from sweeps.records.timetable import Costs, read_timetable
from sweeps.search import budget
from sweeps.trial import order, preflight, scoring, worker

COSTS = Costs(epoch=4, probe=0.01, survivor_epoch=4)


def run_stepped(spec, folder, stop_at=None, costs=COSTS):
    seconds, request, real_step = [0.0], folder.with_name("stop"), Step.__call__
    fake = SimpleNamespace(time=lambda: seconds[0], monotonic=lambda: seconds[0])

    def step(*arguments):
        seconds[0] += 1
        if stop_at and clock.now() >= stop_at:
            request.touch()
        return real_step(*arguments)

    folder.mkdir(exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Step, "__call__", step)
        for module in (clocks, dispatching, order, scoring, worker):
            patch.setattr(module, "time", fake)
        clock, found, stored = clocks.Clock(), preflight.inspect(spec), read_timetable(folder)
        sweep = Sweep.begin(folder, spec, *found)
        clock.add(clocks.read_stages(folder))
        is_new = spec.deadline and not (stored and stored.basis == budget.basis_of(spec))
        timetable = driver.take_up(sweep, Prepared(sweep.spec, found, costs if is_new else None), clock.now())
        dispatcher = dispatching.Dispatcher(sweep, clock, timetable, request)
        if dispatcher.waiting():
            seconds[0] += budget.STARTING_SECONDS
            while run := dispatcher.waiting():
                worker.run_trial(sweep, dispatcher.start(run), torch.get_num_threads(), gpus=0)
            clock.save(folder)
    request.unlink(missing_ok=True)
    return sweep
