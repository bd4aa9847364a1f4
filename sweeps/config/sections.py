"""The settings that only a sweep has, with the meaning of each key as `--help` and the manual show it."""

import re
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from graphter.config import settings
from graphter.config.durations import in_seconds
from graphter.config.sections import AnyCase, Count, Positive, ProbeConfig
from graphter.config.settings import Section, Tree, described
from graphter.errors import InputError
from graphter.io.storage import locate
from sweeps.config.space import Conditions, Space

MAX_TRIALS = 10_000


class Search(Section):
    space: Space = described(
        {},
        "For each searched key, a list of up to 10,000 values, or a range such as `{low: 8, high: 40, step: 4}` of "
        "up to 10⁹ steps.",
    )
    conditions: Conditions = Field(default_factory=dict)  # users write them in `space`, under `when`
    trials: Annotated[int, Field(ge=1, le=MAX_TRIALS)] | None = described(
        None, "How many settings to try, up to 10,000.", "16; the whole grid; or as many as a deadline allows"
    )
    sampler: Annotated[Literal["tpe", "gp", "random", "grid"], AnyCase] = described(
        "tpe",
        "What chooses the next setting: Optuna's `tpe` or Gaussian process `gp`, each after 8 random trials, or "
        "`random`, or `grid`.",
    )
    pruner: Annotated[Literal["halving", "asha", "none"], AnyCase] = described(
        "halving",
        "What becomes of weak trials: `halving` pauses them, `asha` ends them, and `none` trains all to the end.",
        "`halving`; `asha` under a cosine schedule",
    )
    rungs: list[Annotated[float, Field(gt=0, lt=1)]] | None = described(
        None,
        "The shares of the epochs after which trials are scored, and may be paused or ended.",
        "`[0.125, 0.25, 0.5]` with a pruner",
    )
    grace_steps: Annotated[int, Field(ge=0)] | None = described(
        None, "No trial is paused or ended before it has had this many steps.", "100; 500 with `asha`"
    )
    metric: Annotated[str, AnyCase] | None = described(
        None,
        "What trials are ranked by: `val/accuracy` or `val/class_accuracy`; for segmentation `val/miou`, "
        "`val/class_miou` or `val/miou_flat`; for regression `val/r2`.",
        "the first; the mean over classes where one dominates",
    )
    repeats: Annotated[int, Field(ge=1, le=100)] = described(1, "On how many seeds each setting is trained, up to 100.")
    time_budget: Positive | None = described(
        None, "The time that the sweep may take, such as `90s`, `45m`, `1h30m` or `2d`. A bare number is seconds."
    )
    deadline: bool = described(
        True, "Whether that budget covers the whole command. Otherwise it only ends the starting of new trials."
    )
    start_from: list[str | dict[str, Any]] = described(
        [], "Earlier sweeps whose trials to take over, and settings to try first."
    )

    @field_validator("rungs", mode="before")
    @classmethod
    def _as_shares(cls, given: Any) -> Any:
        return None if given is None else _listed(given)

    @field_validator("start_from", mode="before")
    @classmethod
    def _as_list(cls, given: Any) -> Any:
        entries = list(map(_path_as_text, _listed(given)))
        if not all(isinstance(entry, str | Mapping) for entry in entries):
            raise ValueError("search.start_from must list sweeps' names, or settings such as {model.k: 20}.")
        places = [
            str(locate(one, "search.start_from")) if isinstance(one, str) and "/" in one else one for one in entries
        ]
        return [settings.flat(place) if isinstance(place, Mapping) else place for place in places]

    _time_budget = field_validator("time_budget", mode="before")(lambda given: in_seconds(given, "search.time_budget"))


class Finalists(Section):
    top: Annotated[int, Field(ge=1, le=100)] = described(
        3,
        "How many of the best trials are trained again in finals, up to 100. There are finals only if some "
        "`finalists` key is set.",
    )
    # One seed could not show how much seeds matter.
    seeds: Annotated[int, Field(ge=2, le=100)] = described(
        3, "On how many fresh seeds each of them is trained, from 2 to 100. These start at `seed` + 1000."
    )
    probe: dict[str, Any] = described(
        {},
        "The probe of the finals: a kind such as `head`, or `probe` settings such as `{points: 1024}`.",
        "the search's",
    )
    compare: list[dict[str, Any]] = described(
        [],
        "A list of further probes, each written like `finalists.probe`. They are fitted to the winner and to "
        "untrained encoders.",
    )

    @field_validator("probe", mode="before")
    @classmethod
    def _checked(cls, given: Any) -> Any:
        return _probe_settings(given, "finalists.probe")

    @field_validator("compare", mode="before")
    @classmethod
    def _each_checked(cls, given: Any) -> Any:
        probes = [_probe_settings(entry, "finalists.compare") for entry in _listed(given)]
        return [probe for place, probe in enumerate(probes) if probe and probe not in probes[:place]]


class SurvivorPlan(Section):
    """The settings `survivor.*`: how the search's best trial becomes the sweep's model."""

    epochs: Count | None = described(
        None,
        "The epoch at which the survivor ends, unless the deadline comes first. There is a survivor only with some "
        "`survivor` key, or `survivor=true`.",
    )
    probe: dict[str, Any] = described({}, "The survivor's probe, written like `finalists.probe`.", "the search's")
    default: dict[str, Any] | None = described(
        None,
        "The searched values that survive unless others are clearly better. Keys that are left out have their "
        "defaults, and a value outside the space becomes the nearest within it.",
    )

    _probe = field_validator("probe", mode="before")(lambda given: _probe_settings(given, "survivor.probe"))
    _default = field_validator("default", mode="before")(
        lambda given: settings.flat(given) if isinstance(given, Mapping) else given
    )


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given] if given else []


def _path_as_text(given: Any) -> Any:
    return str(Path(given).absolute()) if isinstance(given, PathLike) else given


def _probe_settings(given: Any, key: str) -> Tree:
    """Read a probe's settings from its kind alone, or from a mapping of them."""
    written = given if isinstance(given, Mapping) else {"kind": given} if given else {}
    return settings.validated(ProbeConfig, written, f"{key}.").model_dump(exclude_unset=True)


class Resources(Section):
    workers: Count = described(1, "The number of workers that train each trial together.")
    gpus_per_worker: Annotated[float, Field(ge=0, le=1)] | None = described(
        None, "The share of a GPU for each worker, from 0 to 1.", "1 if the cluster has GPUs"
    )
    cpus_per_worker: Positive | None = described(
        None, "The CPUs for each worker, which is also its number of threads.", "an equal share"
    )
    concurrent_trials: Count | None = described(None, "How many trials run at once.", "as many as fit")


def checked_name(name: str, key: str = "name") -> str:
    """Return a name if it is fit for a folder, an MLflow experiment, a registered model and a command line."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", name) or name.startswith("mlflow."):
        raise InputError(
            f"{key}={name!r} is not allowed. Set {key}= to at most 100 letters, digits, '-', '_' and '.', "
            "starting with a letter or digit, and not with 'mlflow.'."
        )
    return name


class Registry(Section):
    name: Annotated[str, AfterValidator(lambda name: checked_name(name, "registry.name"))] | None = described(
        None, "The name of the registered model. Set it to keep one model across several sweeps.", "the sweep's"
    )


class SweepSections(Section):
    name: Annotated[str, AfterValidator(lambda name: checked_name(name))] = described(
        ...,
        "The name of the sweep's folder, MLflow experiment and model. It may have letters, digits, `-`, `_` and `.`.",
        "the file's name, with `-` for anything else",
    )
    encoder: Annotated[str | None, BeforeValidator(_path_as_text)] = described(
        None, "A run's folder or an encoder file, which the sweep only probes. A search can then vary only the probe."
    )
    paper: Literal["table2", "table3", "table5", "classification", "segmentation"] | None = described(
        None,
        "The table of the paper that the results are shown beside. The paper's presets set it, and every trial is "
        "then also scored on test.",
    )
    search: Search | None = None
    finalists: Finalists | None = None
    survivor: SurvivorPlan | None = None
    auto: bool = described(
        False, "Whether the sweep chooses every setting that is not given, to fit `search.time_budget`."
    )
    registry: Registry = Registry()
    resources: Resources = Resources()

    @field_validator("survivor", mode="before")
    @classmethod
    def _on_or_off(cls, given: Any) -> Any:
        return {} if str(given).lower() == "true" else None if str(given).lower() == "false" else given
