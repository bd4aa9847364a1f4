"""A run's whole tree of settings, and how files, arguments and records combine into one."""

import re
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from graphter.config import members, settings
from graphter.config.sections import (
    AnyCase,
    DataConfig,
    ModelConfig,
    PretrainConfig,
    ProbeConfig,
    Task,
    TransformConfig,
)
from graphter.config.settings import Section, Tree, described
from graphter.errors import InputError
from graphter.plugins.loading import load_plugins, names_a_file
from graphter.plugins.registry import Option

# What these name may move, since a fingerprint tells whether it is still the same.
PLACES = ("data.source", "data.labels", "data.unlabelled", "pretrain.init")
# Every key that records have not always had, with the value that does what was done without it.
WHERE_UNRECORDED = {
    "data.treatment": 1,
    "data.part_field": False,
    "data.features": "[]",
    "data.size": False,
    "data.align": "none",
    "data.turns": "half",
    "transform.standardise": False,
    "transform.bounded": False,
    "model.encoder": "dgcnn",
    "model.decoder": "paper",
    "model.smooth_features": False,
    "pretrain.objective.graphter": 1.0,
    "pretrain.norm_group": None,
    "pretrain.temperature": 0.2,
    "pretrain.views.resample": True,
    "pretrain.views.crop": 0.3,
    "pretrain.views.stretch": 0.25,
    "pretrain.views.turn": True,
    "pretrain.views.jitter": 0.01,
    "pretrain.schedule": "cosine",
    "probe.balance": False,
}
LENGTH = ("pretrain.epochs", "pretrain.time_budget")  # a run ends at whichever comes first
ENDLESS = 1_000_000  # epochs
_OF_THE_SOURCE = ("labels", "file_column", "label_column", "split_column", "unlabelled")
_TASK_DEFAULTS: dict[str, Tree] = {
    "segmentation": {"data": {"points": 2048}, "pretrain": {"epochs": 256}, "probe": {"epochs": 256}},
    "regression": {"probe": {"c": "auto"}},
}


class Config(Section):
    """All settings of a run. Make one with `graphter.load_config`."""

    task: Annotated[Task, AnyCase] = described(
        "classification",
        "What is learnt: a class for each shape (`classification`), a part for each point (`segmentation`), or a "
        "number for each shape (`regression`).",
    )
    data: DataConfig = DataConfig()
    transform: TransformConfig = TransformConfig()
    model: ModelConfig = ModelConfig()
    pretrain: PretrainConfig = PretrainConfig()
    probe: ProbeConfig = ProbeConfig()
    seed: Annotated[int, Field(ge=0)] = described(
        0,
        "Decides the first weights, the order of batches, the moves, dropout, the labelled share and the search. It "
        "does not change the splits.",
    )
    device: Annotated[str, AnyCase] = described(
        "auto", "`cpu`, `cuda` or `cuda:N`. `auto` takes a GPU if there is one."
    )
    precision: Annotated[Literal["float32", "float64", "bf16"], AnyCase] = described(
        "float32", "`float32`, `float64`, or `bf16` for pretraining's matrix products."
    )
    options: dict[str, dict[str, Option]] = described(
        {}, "The plug-ins' own settings, written `options.NAME.PARAMETER`.", "theirs"
    )
    # Never written to a record, so that none can import anything.
    plugins: list[str] = described(
        [], "Python files or modules to import first, which register your own ideas.", exclude=True
    )

    def __hash__(self) -> int:
        return hash(self.model_dump_json())  # its mappings have none

    @field_validator("options", mode="after")
    @classmethod
    def _typed(cls, given: dict[str, dict[str, Option]]) -> Any:
        return {name: members.typed_options(name, own) for name, own in given.items()}

    @model_validator(mode="before")
    @classmethod
    def _defaults_that_follow(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        sections = ("data", "transform", "model", "pretrain", "probe")
        given = {key: value for key, value in given.items() if value is not None or key not in sections}
        task, data = str(given.get("task")).lower(), given.get("data")
        if isinstance(data, Mapping) and "task" in data:
            raise ValueError("data.task is not a known key. Did you mean task?")
        if isinstance(data, DataConfig):
            given["data"] = data.model_dump(exclude_unset=True)
        defaults = settings.merged(_TASK_DEFAULTS[task], {"data": {"task": task}}) if task in _TASK_DEFAULTS else {}
        if isinstance(pretrain := given.get("pretrain"), Mapping) and pretrain.get("time_budget") is not None:
            defaults = settings.merged(defaults, {"pretrain": {"epochs": ENDLESS}})
        return settings.merged(defaults, given)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.model.k > self.data.points:
            raise ValueError(
                f"model.k={self.model.k} is more than the {self.data.points} points of a cloud. "
                "Lower model.k or raise data.points."
            )
        if not any(self.pretrain.objective.values()):
            raise ValueError("Every weight in pretrain.objective is 0, so nothing would be learnt. Raise one.")
        if self.pretrain.time_budget and self.pretrain.schedule == "cosine":
            raise ValueError(
                "pretrain.time_budget needs pretrain.schedule=flat: a cosine must know its last step in advance."
            )
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", self.device):
            raise ValueError(f"device={self.device} is not allowed: it must be auto, cpu, cuda or cuda:N.")
        return self

    @property
    def network_task(self) -> Task:
        """The task whose encoder this is. Regression has that of classification, so one encoder serves both."""
        return "classification" if self.task == "regression" else self.task


_KEYS = frozenset(settings.keys(Config))


def moved_count(rate: float, points: int) -> int:
    """Count the points of a cloud that `transform.rate` moves."""
    return max(1, round(rate * points))


ConfigLike = Config | Mapping[str, Any] | str | PathLike[str] | None


def given_settings(config: ConfigLike) -> Tree:
    """Return what a caller set, in a Config, a nested or dotted mapping, or a YAML file."""
    if isinstance(config, Config):
        return config.model_dump(exclude_unset=True) | ({"plugins": config.plugins} if config.plugins else {})
    if isinstance(config, str | PathLike):
        return read_file(Path(config))
    return settings.nested(config or {})


def read_file(path: Path) -> Tree:
    """Read a YAML file of settings. A plug-in that lies beside it is found from any folder."""
    tree = settings.read_file(path)
    if names := _plugin_names(tree):
        beside = {name: path.parent / name for name in names if names_a_file(name)}
        tree["plugins"] = [str(beside[name]) if name in beside and beside[name].is_file() else name for name in names]
    return tree


def read_arguments(arguments: list[str] | None) -> Tree:
    """Read a command's `[FILE] [key=value …]` as one tree."""
    file, overrides = settings.split_arguments(arguments)
    return settings.merged(read_file(Path(file)) if file else {}, overrides)


def load_plugins_of(tree: Tree) -> Tree:
    """Load the plug-ins that a user's settings name, and return the other settings."""
    load_plugins(_plugin_names(tree))
    return {key: value for key, value in tree.items() if key != "plugins"}


def _plugin_names(tree: Tree) -> list[str]:
    given = tree.get("plugins") or []
    names = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(name, str | PathLike) for name in names):
        raise InputError("plugins must list Python files or the names of modules, as in plugins=[mine.py].")
    return [name if isinstance(name, str) else str(Path(name).absolute()) for name in names]


def load_config(*layers: ConfigLike) -> Config:
    """Build a configuration from the defaults and then each layer in turn, and load the plug-ins that it names.

    >>> load_config({"model.k": 8}, {"pretrain": {"optimizer": "sgd"}}).pretrain.lr
    0.1

    Args:
        layers: Each is a nested or dotted mapping, the path of a YAML file, or a `Config`.

    Raises:
        InputError: If a key is unknown, a value is not allowed, or a plug-in is missing.
    """
    config = resolved_config(*layers)
    members.check_everything(config)
    return config


def resolved_config(*layers: ConfigLike) -> Config:
    """Do what `load_config` does, but accept members whose plug-ins are not loaded, as a record may name them."""
    tree: Tree = {}
    for layer in layers:
        tree = settings.merged(tree, given_settings(layer))
    return settings.validated(Config, load_plugins_of(tree))


def recorded_settings(stored: Mapping[str, Any]) -> Tree:
    """Return a record's settings under dotted keys: with those that it lacks, and without any from a later release."""
    return {key: value for key, value in (WHERE_UNRECORDED | settings.flat(stored)).items() if is_a_key(key)}


def is_a_key(key: str) -> bool:
    """Tell whether a dotted key is a setting that records may hold. Plug-ins add weights and options."""
    return key.startswith(("pretrain.objective.", "options.")) or (key != "plugins" and key in _KEYS)


def settings_to_continue(recorded: Tree, given: Tree, probe_points: int | None = None) -> Tree:
    """Return what a stored run's `recorded` settings add to those that are `given`: all but the device.

    A probe's record has the sizes that `probe.points` led to. They must follow anew from any that are given.
    A new limit to the run's length replaces both of the old ones.
    """
    given, dropped = settings.flat(given), {"device"}
    if given.get("probe.points", probe_points) and given.keys() & {"data.points", "model.k"}:
        dropped |= {"data.points", "model.k", "probe.points"}
    if any(given.get(key) is not None for key in LENGTH):
        dropped |= set(LENGTH)
    return settings.nested({key: value for key, value in recorded.items() if key not in dropped})


def as_probed(config: Config) -> Config:
    """Put `probe.points` in place. k keeps its share of the points, so that a neighbourhood keeps its size."""
    if config.probe.points is None:
        return config
    k = max(1, round(config.model.k * config.probe.points / config.data.points))
    return resolved_config(
        config.model_dump(), {"data.points": config.probe.points, "model.k": k, "probe.points": None}
    )


def changed_config(saved: Config, changes: ConfigLike) -> Config:
    """Apply `changes` to a stored network's settings, perhaps on another machine. Another source has other labels."""
    config = resolved_config(saved.model_dump(), {"device": "auto"}, changes)
    if config.data.source == saved.data.source:
        return config
    return resolved_config(saved.model_dump(), {"device": "auto", "data": dict.fromkeys(_OF_THE_SOURCE)}, changes)
