"""The report's plots. Each appears once there are enough trials for it."""

import statistics
from dataclasses import astuple
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter, PercentFormatter

from graphter.config.settings import spelled
from graphter.io.confusion import MOST_CLASSES, Table, read_confusion
from graphter.io.history import read_history
from graphter.visualization.plots import confusion as draw_confusion
from sweeps.analysis.costs import front
from sweeps.analysis.importance import FALSE_ALARMS, keys_that_matter
from sweeps.analysis.results import SweepResult
from sweeps.analysis.study import at_common_epoch
from sweeps.config.space import Dimension, Params, Value
from sweeps.config.spec import RANKME
from sweeps.records import Sweep, Trial

_BEST, _COMPLETE, _PRUNED, _OTHER = "#d55e00", "#0072b2", "#8a8f98", "#009e73"
_COLOURS = {"complete": _COMPLETE, "paused": _PRUNED, "pruned": _PRUNED}
_MIN_FOR_IMPORTANCES = 8
_COSTS = {"embed_ms": "ms to embed a shape", "training_seconds": "seconds of training", "parameters": "parameters"}


class Plot(NamedTuple):
    name: str
    title: str
    caption: str
    drawing: Figure | None
    table: Table | None = None


def figures_of(sweep: Sweep, result: SweepResult) -> list[Plot]:
    trials = result.records
    epoch, scored = at_common_epoch(trials, sweep.spec.metric)
    plots = [
        _against_cost(result),
        _mistakes(result),
        _effects(sweep, epoch, scored) if len(scored) > 1 else None,
        _importances(sweep, epoch, scored) if len(scored) >= _MIN_FOR_IMPORTANCES else None,
        _curves(sweep, trials, result.best.number if result.best else None) if not sweep.spec.encoder else None,
        _finalists(result),
        _winners_curve(result),
    ]
    return [plot for plot in plots if plot]


def _effects(sweep: Sweep, epoch: int, scored: list[tuple[Params, float]]) -> Plot:
    space = sweep.spec.space
    columns = min(3, len(space))
    rows = -(-len(space) // columns)
    figure = Figure(figsize=(3.2 * columns, 2.6 * rows), layout="constrained")
    grid = figure.subplots(rows, columns, sharey=True, squeeze=False)
    for axes, (key, dimension) in zip(grid.flat, space.items(), strict=False):
        _draw_effect(axes, dimension, [(params[key], score) for params, score in scored if key in params])
        axes.set_xlabel(key)
    for axes in grid.flat[len(space) :]:
        axes.set_visible(False)
    for axes in grid[:, 0]:
        _score_axis(axes, sweep.spec.metric)
    caption = f"A dot for each trial at epoch {epoch}, before any pruning. Bars are means. The other keys vary too."
    return Plot("effects", "The effect of each searched key", caption, figure)


def _draw_effect(axes: Axes, dimension: Dimension, dots: list[tuple[Value, float]]) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    if not isinstance(dimension, list):
        axes.scatter(
            [float(value) for value, _ in dots], [score for _, score in dots], s=18, color=_COMPLETE, alpha=0.7
        )
        if dimension.log:
            axes.set_xscale("log")
        elif isinstance(dimension.low, int):
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=6))
        return
    for place, choice in enumerate(dimension):
        if scores := [score for value, score in dots if value == choice]:
            across = [place + 0.4 * ((index + 0.5) / len(scores) - 0.5) for index in range(len(scores))]
            axes.scatter(across, scores, s=18, color=_COMPLETE, alpha=0.7)
            axes.hlines(statistics.fmean(scores), place - 0.3, place + 0.3, color="black")
    axes.set_xticks(range(len(dimension)), map(spelled, dimension))
    axes.set_xlim(-0.6, len(dimension) - 0.4)


def _importances(sweep: Sweep, epoch: int, scored: list[tuple[Params, float]]) -> Plot:
    shares, title = keys_that_matter(sweep.spec.space, scored), "Which keys matter"
    basis = f"stands out from the noise of {len(scored)} trials at epoch {epoch}"
    if not shares:
        return Plot("importances", title, f"No key has an effect that {basis}. More trials may show one.", None)
    figure = Figure(figsize=(7, 0.9 + 0.35 * len(shares)), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(list(shares)[::-1], list(shares.values())[::-1], color=_COMPLETE), fmt="{:.0%}", padding=3)
    axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    axes.set(xlim=(0, 1.05), xlabel="share of the scores' variance")
    axes.spines[["top", "right"]].set_visible(False)
    caption = (
        f"Only the effect of {', then '.join(shares)} {basis}. "
        f"By chance alone, a key is named in {FALSE_ALARMS:.0%} of sweeps."
    )
    return Plot("importances", title, caption, figure)


def _against_cost(result: SweepResult) -> Plot | None:
    complete = [each for each in result.trials if each.state == "complete" and result.metric in each.metrics]
    panels: dict[str, dict[int, tuple[float, float]]] = {}
    for name, label in _COSTS.items():
        known = ((each, getattr(each.cost, name)) for each in complete)
        points = {each.number or 0: (cost, each.metrics[result.metric]) for each, cost in known if cost}
        panels |= {label: points} if len({cost for cost, _ in points.values()}) > 1 else {}
    if not panels:
        return None
    figure = Figure(figsize=(max(5, 3.2 * len(panels)), 3.2), layout="constrained")
    grid = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (label, points) in zip(grid, panels.items(), strict=True):
        leaders, (costs, scores) = front(points), zip(*points.values(), strict=True)
        axes.scatter(costs, scores, s=18, color=_PRUNED, alpha=0.7)
        axes.step(*zip(*map(points.get, leaders), strict=True), "o-", where="post", color=_COMPLETE, markersize=5)
        for number in dict.fromkeys([*leaders, *points.keys() & {result.best and result.best.number}]):
            colour = _BEST if result.best and number == result.best.number else _COMPLETE
            axes.plot(*points[number], "o", color=colour, markersize=5)
            axes.annotate(str(number), points[number], (-3, 4), textcoords="offset points", color=colour, ha="right")
        if max(costs) > 20 * min(costs):
            axes.set_xscale("log")
            axes.xaxis.set_minor_formatter(NullFormatter())
        else:
            axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.xaxis.set_major_formatter(EngFormatter(sep="") if label == "parameters" else "{x:g}")
        axes.set_xlabel(label)
        axes.margins(0.1)
        axes.spines[["top", "right"]].set_visible(False)
    _score_axis(grid[0], result.metric)
    caption = (
        "A dot for each complete trial. The blue line is the front: nothing cheaper scores as high as those trials. "
        "The winner is orange. A cost that all trials share is left out."
    )
    return Plot("costs", "Score against cost", caption, figure)


def _mistakes(result: SweepResult) -> Plot | None:
    if not (result.best and result.best.model and (found := read_confusion(result.best.model.parent))):
        return None
    seed = f", seed {result.best.seeds[0]}" if result.best.seeds else ""
    caption = f"The model of trial {result.best.number}{seed}, on validation. Each class's score is its recall."
    drawing = draw_confusion(found, "") if len(found.names) <= MOST_CLASSES else None
    return Plot("confusion", "The winner's confusion matrix", caption, drawing, found.by_class())


def _curves(sweep: Sweep, trials: list[Trial], best: int | None) -> Plot | None:
    histories = [(trial, rows) for trial in trials if (rows := read_history(sweep.folder(trial)))]
    if not histories:
        return None
    figure = Figure(figsize=(9.6, 3.6), layout="constrained")
    losses, scores = figure.subplots(1, 2, sharex=True)
    legend, metric = {}, sweep.spec.metric
    for trial, rows in sorted(histories, key=lambda pair: pair[0].number == best):
        label = f"trial {best}, the best" if trial.number == best else trial.state
        colour = _BEST if trial.number == best else _COLOURS.get(trial.state, _OTHER)
        legend[label] = Line2D([], [], color=colour, marker="x" if label == "pruned" else "o", markersize=5)
        for axes, points in (
            (losses, [(row["epoch"], row["loss"] / row.get("guess_loss", 1)) for row in rows]),
            (scores, [(score.epoch, score.metrics[metric]) for score in trial.scores if metric in score.metrics]),
        ):
            if points:
                style = {"marker": legend[label].get_marker(), "markersize": 5, "markevery": [-1]}
                axes.plot(*zip(*points, strict=True), color=colour, linewidth=2 if colour == _BEST else 1, **style)
    caption = "A cross marks where a trial was pruned." if "pruned" in legend else "A dot marks where a trial stands."
    if all("guess_loss" in rows[0] for _, rows in histories):
        losses.axhline(1, color="black", linewidth=0.6, linestyle=":")
        losses.set(yscale="log", ylabel="loss ÷ a constant guess's")
        caption += " Below the dotted line, the pretext task is being learnt."
    else:  # a plug-in's objective need not know that, and its loss may be negative
        losses.set_ylabel("loss (÷ a constant guess's, if known)")
    _score_axis(scores, metric)
    scores.set_visible(sweep.spec.labelled)
    lengths = sorted(len(rows) for _, rows in histories)
    for axes in (losses, scores):
        axes.set_xlabel("epoch")
        if len(lengths) > 1 and lengths[-1] > 4 * lengths[-2]:  # a survivor would leave the others no room
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
        else:
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=len(legend), frameon=False)
    return Plot("curves", "Learning curves", caption, figure)


def _finalists(result: SweepResult) -> Plot | None:
    metric, baseline = result.metric, result.baseline
    shown = {f"trial {each.number}": each for each in result.finalists if each.state == "complete"}
    if not shown:
        return None
    shown |= {"untrained": baseline} if baseline and metric in baseline.intervals else {}
    figure = Figure(figsize=(7, 0.9 + 0.4 * len(shown)), layout="constrained")
    axes = figure.subplots()
    for place, (label, each) in enumerate(shown.items()):
        colour = _PRUNED if label == "untrained" else _COMPLETE if place else _BEST
        axes.errorbar(each.metrics[metric], place, xerr=each.intervals[metric], fmt="o", color=colour, capsize=4)
    axes.set_yticks(range(len(shown)), shown)
    axes.set(xlabel=metric, ylim=(len(shown) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    caption = (
        "Means with 95% intervals over seeds and shapes. "
        "The verdicts compare shape by shape, so they may tell apart settings whose intervals overlap."
    )
    return Plot("finalists", "The finalists on validation", caption, figure)


def _winners_curve(result: SweepResult) -> Plot | None:
    if not result.curve:
        return None
    epochs, means, intervals = zip(*map(astuple, result.curve), strict=True)
    figure = Figure(figsize=(7, 3), layout="constrained")
    axes = figure.subplots()
    axes.errorbar(epochs, means, intervals, fmt="o-", color=_BEST, capsize=4)
    axes.set_xlabel("epochs of pretraining")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    _score_axis(axes, result.metric)
    caption = "Means with 95% intervals over seeds, along one schedule. Epoch 0 is the untrained encoder."
    return Plot("winner", "The winner's score as it learns", caption, figure)


def _score_axis(axes: Axes, metric: str) -> None:
    axes.set_ylabel(metric)
    if metric != RANKME:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
