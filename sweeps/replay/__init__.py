"""`graphter-sweep replay`: what a finished grid says about searching, without training anything."""

from dataclasses import dataclass

from rich.console import Console

from graphter.cli.output import table
from graphter.config.settings import Tree, spelled
from graphter.config.tree import as_probed
from graphter.runtime.reporter import Reporter
from sweeps.analysis.findings import percent, points
from sweeps.config.space import Params, setting
from sweeps.records import Sweep
from sweeps.replay.grid import finished_grid, recorded
from sweeps.replay.searches import CLOSE, SearchResult, best_on_validation, compare_searches, rung_epochs
from sweeps.replay.signals import Signal, compare_signals
from sweeps.trial.data import data_of


@dataclass(frozen=True)
class Replay:
    """What searches would have found on a grid, and which early signals foretell its end."""

    name: str
    settings: int
    times: int
    rungs: list[int]  # ASHA's
    halving_rungs: list[int]
    exhaustive: Params  # the setting that is best on validation
    searches: list[SearchResult]
    signals: list[Signal]


def replay_grid(sweep: Sweep, changes: Tree, times: int, reporter: Reporter) -> Replay:
    trials = finished_grid(sweep)
    data = data_of(sweep, as_probed(sweep.spec.config()))
    data.require("test")
    rungs = {pruner: rung_epochs(sweep, pruner, data.pretraining_shapes, changes) for pruner in ("asha", "halving")}
    grid = recorded(sweep, trials, reporter)
    exhaustive = best_on_validation(grid, sweep.spec.metric).trial.params
    searches = compare_searches(sweep, grid, rungs, changes, times, reporter)
    asha, halving = rungs["asha"][:-1], rungs["halving"][:-1]
    return Replay(sweep.spec.name, len(grid), times, asha, halving, exhaustive, searches, compare_signals(sweep, grid))


def print_replay(found: Replay, output: Console) -> None:
    searches = table("search", "compute", "test", "against exhaustive", f"within {100 * CLOSE:g}")
    for row in found.searches:
        searches.add_row(row.search, f"{row.budget:.1%}", percent(*row.test), points(*row.gap), f"{row.close:.0%}")
    output.print(searches)
    output.print(f"Each chose on validation among {found.settings} settings, in {found.times} replays.")
    output.print("± is a 95% interval over replays and shapes.")
    output.print(f"ASHA's rungs are at epochs {spelled(found.rungs)}, and halving's at {spelled(found.halving_rungs)}.")
    output.print(f"The exhaustive search chose {setting(found.exhaustive)}", end="\n\n")

    signals = table("signal", "rank correlation", "95% interval", "keeps")
    for each in found.signals:
        interval = f"{each.low:+.2f} to {each.high:+.2f}"
        signals.add_row(each.signal, f"{each.correlation:+.2f}", interval, f"{each.kept:.0%}")
    output.print(signals)
    output.print("Each is correlated with the final test score.")
    output.print("keeps: the share of the best quarter on test that is in the signal's better half.")
