"""A sweep's result as tables and lines in the terminal."""

import shlex
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from shutil import which

from rich.console import Console

from graphter.cli.output import model_address, table
from graphter.config.durations import duration
from graphter.config.settings import spelled
from sweeps.analysis.findings import (
    COMPARISON_COLUMNS,
    COMPARISON_NOTE,
    as_text,
    comparison_cells,
    findings,
    shown_progress,
    time_account,
    with_interval,
)
from sweeps.analysis.listing import Listing
from sweeps.analysis.paper import Figures, PaperTable
from sweeps.analysis.results import SweepResult, TimeSpent, TrialResult
from sweeps.config.space import short_names
from sweeps.config.spec import RANKME
from sweeps.records import REPORT_FILES


def shown_state(trial: TrialResult, result: SweepResult) -> str:
    return "stopped" if trial.state == "running" and not result.active else trial.state


def print_listing(found: Listing, output: Console) -> None:
    if not found.sweeps:
        output.print(f"{found.storage} holds no sweep. Name its folder with --storage, or run one first.")
        return
    rows = table("sweep", "state", "trials", "time", "metric", "validation", "test", "data")
    for each in found.sweeps:
        scores = ("-" if score is None else as_text(f"val/{each.metric}", score) for score in (each.val, each.test))
        rows.add_row(
            each.name, each.state, str(each.trials), duration(each.seconds), each.metric or "-", *scores, each.source
        )
    output.print(rows)
    for each in found.sweeps:
        if each.error:
            output.print(each.error)


def print_time(spent: TimeSpent, output: Console) -> None:
    _print_table(["where the time goes", "time", "share"], time_account(spent), output)


def print_trials(result: SweepResult, output: Console) -> None:
    keys = short_names(result.spec.space if result.trials else [])
    rows = table("trial", *keys.values(), "epochs", "loss/guess", result.spec.measure, "state")
    for trial in result.ranked:
        rows.add_row(
            str(trial.number),
            *(spelled(trial.params.get(key, "-")) for key in keys),
            str(trial.epochs),
            f"{trial.metrics['loss'] / trial.metrics['guess_loss']:.2f}" if "guess_loss" in trial.metrics else "-",
            with_interval(trial, result.metric),
            shown_state(trial, result),
        )
    if output.width < 100:
        rows.padding = 0  # five searched keys then fit in 80 columns
    output.print(rows)
    where = "training clouds" if result.metric == RANKME else "validation"
    scored = f"Scores are on {where}. " if result.spec.labelled else ""
    output.print(f"{scored}loss/guess: the pretext loss over a constant guess's.")
    if result.survivor is not None and len(result.trials) > 1:
        output.print(f"Trial {result.survivor} is the survivor. Its last score is from a probe of its own.")
    if result.repeats > 1:
        output.print(f"Each is the mean of {result.repeats} seeds, ± its 95% interval.")
    if len(result.final_scores) > 1 and result.verdicts.runner_up:
        output.print("The finalists come first, in the order of their means below.")
    _print_failures("Trial", result.trials, output)
    print_outlook(result, output)
    if not result.active and any(trial.state == "running" for trial in result.trials):
        output.print("The sweep is not running. The command that started it continues it.")
    output.print()
    if result.finalists:
        _print_finalists(result, output)
    if result.comparisons:
        _print_table(COMPARISON_COLUMNS, map(comparison_cells, result.comparisons), output)
        output.print(COMPARISON_NOTE, end="\n\n")
    if result.paper:
        print_paper_table(result.paper, output)
    if result.time.budget:
        print_time(result.time, output)
        output.print()


def print_outlook(result: SweepResult, output: Console) -> None:
    if not result.active:
        return
    for run in result.running:
        whole = f" of {run.last_epoch}" if run.last_epoch else ""
        output.print(f"Running:    {run.title}" + ("" if run.epochs is None else f", after {run.epochs}{whole} epochs"))
    left = result.time.left
    output.print(f"Time left:  {'unknown until an epoch has ended' if left is None else f'about {duration(left)}'}")


def print_best(result: SweepResult, output: Console) -> None:
    for label, sentence in findings(result).items():
        output.print(f"{label + ':':<12}{sentence}")
    if (best := result.best) is None:
        return
    output.print(f"Encoder:    {best.encoder}")
    if best.model:
        output.print(f"With head:  {best.model}")
    if best.model_uri and best.tracking_uri:
        output.print(f"Model:      {model_address(best.model_uri, best.tracking_uri)}")
    if best.version_uri not in (None, best.model_uri):
        output.print(f"Version:    {best.version_uri}")
    if best.unregistered:
        output.print(f"Model:      not in MLflow, since {best.unregistered}")
    if best.predictor_uri:
        output.print(f"Predictor:  {best.predictor_uri}")
    if (report := result.folder / REPORT_FILES[0]).is_file():
        output.print(f"Report:     {report}")
    output.print(f"MLflow UI:  {shlex.join([*_command(), 'ui', result.name, '--storage', str(result.folder.parent)])}")


def print_paper_table(paper: PaperTable, output: Console) -> None:
    def grid(heading: str, texts: list[str]) -> None:
        rows: dict[str, list[str]] = {}
        for cell, text in zip(paper.cells, texts, strict=True):
            rows.setdefault(str(cell.row), []).append(text)
        output.print(heading)
        columns = [paper.row_key.rpartition(".")[2], *dict.fromkeys(cell.column for cell in paper.cells)]
        _print_table(columns, ([row, *cells] for row, cells in rows.items()), output)
        output.print()

    heading = (
        f"{paper.title}: test {paper.measure} in per cent, ours (the paper's). Untrained: {_ours(paper.untrained)}"
    )
    grid(heading, [f"{_ours(cell)} ({_per_cent(cell.paper)})" for cell in paper.cells])
    if paper.categories:
        heading = "Test miou as the paper defines it; its code computes miou_flat."
        grid(f"{heading} Untrained: {_per_cent(paper.untrained.miou)}", [_per_cent(cell.miou) for cell in paper.cells])
        output.print("Table 4: each category, for global isotropic shear")
        rows = ([each.category, _per_cent(each.miou), _ours(each), _per_cent(each.paper)] for each in paper.categories)
        _print_table(["category", "miou", "miou_flat", "the paper's"], rows, output)
        output.print()
    output.print("Ours and the paper's figures cannot be compared directly:")
    for caveat in paper.caveats:
        output.print(f"- {caveat}")
    output.print()


def _print_finalists(result: SweepResult, output: Console) -> None:
    rows = (
        [
            f"trial {each.number}",
            str(len(each.seeds or ())),
            with_interval(each, result.metric),
            shown_progress(each.state),
        ]
        for each in result.finalists
    )
    _print_table(["finalist", "seeds", result.spec.measure, "state"], rows, output)
    output.print("Means on validation over fresh seeds, ± a 95% interval over seeds and shapes.")
    _print_failures("Finalist", result.finalists, output)
    output.print()


def _print_failures(kind: str, results: list[TrialResult], output: Console) -> None:
    for each in results:
        if each.error:
            output.print(f"{kind} {each.number} failed: {each.error}")


def _print_table(headings: Sequence[str], rows: Iterable[Sequence[str]], output: Console) -> None:
    whole = table(*headings)
    for row in rows:
        whole.add_row(*row)
    output.print(whole)


def _per_cent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.2f}"


def _ours(figures: Figures) -> str:
    return _per_cent(figures.ours) + ("" if figures.interval is None else f" ±{_per_cent(figures.interval)}")


def _command() -> list[str]:
    """Return this program as the user's shell can find it, even when the environment is not activated."""
    script = Path(sys.executable).with_name("graphter-sweep")
    if which(script.name) == str(script):
        return [script.name]
    return [str(script)] if script.exists() else [sys.executable, "-m", "sweeps"]
