"""What a run's model cost to train and costs to use, and which models no cheaper one beats."""

from collections.abc import Mapping
from dataclasses import dataclass

from graphter.io.history import Row
from sweeps.records import Run


@dataclass(frozen=True)
class Cost:
    """The cost of a run's model as it was last scored. What was not recorded is None."""

    parameters: int | None = None  # of its encoder
    training_seconds: float | None = None  # of its whole epochs
    embed_ms: float | None = None  # for one shape


def cost_of(run: Run, history: list[Row]) -> Cost:
    if not run.scores:
        return Cost()
    last = run.scores[-1]
    seconds = sum(row.get("seconds", 0) for row in history if row["epoch"] <= last.epoch)
    return Cost(last.parameters, seconds or None, last.embed_seconds and 1000 * last.embed_seconds)


def front(points: Mapping[int, tuple[float, float]]) -> list[int]:
    """Given (cost, score) by number, return the numbers that score more than all that cost no more, cheapest first."""
    found: list[int] = []
    for number in sorted(points, key=lambda each: (points[each][0], -points[each][1])):
        if not found or points[number][1] > points[found[-1]][1]:
            found.append(number)
    return found
