"""The settings that only a sweep has. docs/sweeps.md and docs/choosing.md explain each key."""

import re
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from graphter.config import settings
from graphter.config.durations import in_seconds
from graphter.config.settings import Section, Tree
from graphter.config.tree import AnyCase, Count, Positive, ProbeConfig
from graphter.errors import InputError
from graphter.io.storage import locate
from sweeps.config.space import Conditions, Space

MAX_TRIALS = 10_000


class Search(Section):
    space: Space = Field(default_factory=dict)
    conditions: Conditions = Field(default_factory=dict)  # users write them in `space`, under `when`
    trials: Annotated[int, Field(ge=1, le=MAX_TRIALS)] | None = None
    sampler: Annotated[Literal["tpe", "gp", "random", "grid"], AnyCase] = "tpe"
    pruner: Annotated[Literal["halving", "asha", "none"], AnyCase] = "halving"  # or `asha` under a cosine
    rungs: list[Annotated[float, Field(gt=0, lt=1)]] | None = None  # shares of the epochs
    grace_steps: Annotated[int, Field(ge=0)] | None = None  # by default, the pruner's
    metric: Annotated[str, AnyCase] | None = None
    repeats: Annotated[int, Field(ge=1, le=100)] = 1
    time_budget: Positive | None = None  # in seconds
    deadline: bool = True  # whether that covers the whole command, or only limits when trials start
    start_from: list[str | dict[str, Any]] = Field(default_factory=list)  # earlier sweeps, and settings to try first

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
    top: Annotated[int, Field(ge=1, le=100)] = 3
    seeds: Annotated[int, Field(ge=2, le=100)] = 3  # one seed could not show how much seeds matter
    probe: dict[str, Any] = Field(default_factory=dict)  # the `probe.*` settings that differ from the search's
    compare: list[dict[str, Any]] = Field(
        default_factory=list
    )  # more probes, of the winner and of an untrained encoder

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

    epochs: Count | None = None
    probe: dict[str, Any] = Field(default_factory=dict)  # the `probe.*` settings that differ from the search's
    default: dict[str, Any] | None = None  # the searched values that survive unless others are clearly better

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
    workers: Count = 1
    gpus_per_worker: Annotated[float, Field(ge=0, le=1)] | None = None
    cpus_per_worker: Positive | None = None
    concurrent_trials: Count | None = None


def checked_name(name: str, key: str = "name") -> str:
    """Return a name if it is fit for a folder, an MLflow experiment, a registered model and a command line."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", name) or name.startswith("mlflow."):
        raise InputError(
            f"{key}={name!r} is not allowed. Set {key}= to at most 100 letters, digits, '-', '_' and '.', "
            "starting with a letter or digit, and not with 'mlflow.'."
        )
    return name


class Registry(Section):
    name: Annotated[str, AfterValidator(lambda name: checked_name(name, "registry.name"))] | None = None


class SweepSections(Section):
    name: Annotated[str, AfterValidator(lambda name: checked_name(name))]
    encoder: Annotated[str | None, BeforeValidator(_path_as_text)] = None
    paper: Literal["table2", "table3", "table5", "classification", "segmentation"] | None = None
    search: Search | None = None
    finalists: Finalists | None = None
    survivor: SurvivorPlan | None = None
    auto: bool = False
    registry: Registry = Registry()
    resources: Resources = Resources()

    @field_validator("survivor", mode="before")
    @classmethod
    def _on_or_off(cls, given: Any) -> Any:
        return {} if str(given).lower() == "true" else None if str(given).lower() == "false" else given
