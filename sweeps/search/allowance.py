"""What the clock allows at one moment. It is all that the scheduler knows of time."""

import math
import statistics
from dataclasses import dataclass

from sweeps.analysis.ranking import baseline_of, survivor_in
from sweeps.config.spec import Spec
from sweeps.records import ComparisonRun, Cut, FinalistRun, Records, Run, Survivor, Trial
from sweeps.records.timetable import Timetable
from sweeps.search import budget


@dataclass(frozen=True)
class Allowance:
    """Answers whether there is time for a run, `now` seconds into the budget. By default there always is."""

    spec: Spec
    now: float = 0.0
    timetable: Timetable | None = None  # if the budget is a deadline
    stopped: bool = False  # by `graphter-sweep stop`

    @property
    def cut(self) -> Cut:
        """What is to blame if there is no time."""
        return "stop" if self.stopped else "budget"

    @property
    def starts_trials(self) -> bool:
        table = self.timetable
        last = min(table.new_trials, table.search - 2 * table.costs.probe) if table else self.spec.budget
        return not self.stopped and self.now < (math.inf if last is None else last)

    def training_ends(self, run: Run) -> float:
        """Return when the run must stop training, so that it is scored in time."""
        if (table := self.timetable) is None:
            return math.inf
        if isinstance(run, Survivor):
            return table.end - table.costs.survivor_probe
        if isinstance(run, FinalistRun):
            tests = budget.tests_seconds(self.spec, table.costs, table.at_once, compares=False)
            return table.finals - tests - table.costs.finalist_probe - table.costs.on_val
        return table.search - self.spec.repeats * table.costs.probe

    def can_train(self, run: Run, epochs: float = 0) -> bool:
        """Tell whether the run could train that many epochs, and at least for as long as scoring it takes."""
        costs, seeds = self.timetable and self.timetable.costs, self.spec.repeats if isinstance(run, Trial) else 1
        seconds = max(seeds * epochs * costs.epoch, costs.probe) if costs else 0
        return not self.stopped and self.now + seconds < self.training_ends(run)

    def fits(self, run: Run) -> bool:
        """Tell whether a run after the search may start. The winner's test and the baselines always may."""
        if isinstance(run, FinalistRun):
            return self.can_train(run, 0 if run.scores else self.spec.fixed["pretrain.epochs"])
        if isinstance(run, ComparisonRun) and self.spec.finalists:
            if self.stopped or not self.timetable:
                return not self.stopped
            seconds = self.timetable.costs.comparisons[self.spec.finalists.compare.index(run.probe)]
            return self.now + seconds < self.timetable.finals
        return True


def corrected(timetable: Timetable, records: Records) -> Timetable:
    """Put what probes have really taken in the place of what was foretold."""
    trials, costs = records.trials(), timetable.costs
    taken = [score.probe_seconds for trial in trials for score in trial.scores if score.at_rung and score.probe_seconds]
    probe = statistics.fmean(taken) if taken else costs.probe
    baseline = baseline_of(records, survivor_in(trials))
    # The baseline may have found its embeddings in the cache, so it can only raise the estimate.
    untrained = baseline.scores[-1].probe_seconds if baseline and baseline.scores else None
    costs = costs.model_copy(update={"probe": probe, "survivor_probe": max(costs.survivor_probe, untrained or 0)})
    return timetable.model_copy(update={"costs": costs})
