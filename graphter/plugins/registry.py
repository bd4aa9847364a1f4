"""The four registries, and the decorators that add to them. Our own members use the same decorators.

A built-in member's module is imported only when it is used, so checking a name needs no torch.
"""

import difflib
import inspect
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, Protocol

from graphter.errors import InputError, MissingPluginError
from graphter.plugins.loading import Plugin, load_installed

Option = bool | int | float | str


class Decorator(Protocol):
    def __call__[Implementation: Callable[..., Any]](self, implementation: Implementation, /) -> Implementation: ...


@dataclass(frozen=True)
class Member:
    """A registered function or class."""

    name: str
    implementation: Callable[..., Any]
    plugin: Plugin | None  # None for our own
    traits: Mapping[str, Any] = field(default_factory=dict)  # what its decorator was told

    @property
    def options(self) -> dict[str, Option]:
        """The member's own settings: its parameters whose default is a number, a text or a truth value."""
        parameters = inspect.signature(self.implementation).parameters.values()
        return {each.name: each.default for each in parameters if isinstance(each.default, Option)}

    def __call__(self, options: Mapping[str, Mapping[str, Option]], *arguments: Any, **keywords: Any) -> Any:
        """Call the implementation with its share of `options`, the configuration's section of that name."""
        given = options.get(self.name)
        own = {key: value for key, value in given.items() if key in self.options} if given else {}
        return self.implementation(*arguments, **keywords, **own)


class Registry:
    """The members of one kind, by name."""

    def __init__(self, kind: str, key: str, package: str, built_in: tuple[str, ...]) -> None:
        self.kind, self.key = kind, key  # `key` is the setting that chooses a member
        self._package, self._built_in = package, built_in
        self._members: dict[str, Member] = {}

    def names(self) -> list[str]:
        return list(dict.fromkeys([*self._built_in, *self._members]))

    def __getitem__(self, name: str) -> Member:
        """Return the member of that name. Raises MissingPluginError if there is none."""
        if name in self._built_in and name not in self._members:
            import_module(f"{self._package}.{name}")
        self.require(name)
        return self._members[name]

    def require(self, name: str, file: str | None = None) -> None:
        """Raise MissingPluginError unless `name` is known. `file` is the plug-in that it once came from."""
        if name not in self.names():
            load_installed()
        if name in self.names():
            return
        if file:
            cause = f"{self.key}={name} comes from {file}, which is not loaded."
        else:
            cause = f"{self.key}={name} is not allowed: it must be {', '.join(self.names())}, or from a plug-in."
            cause += "".join(f" Did you mean {other}?" for other in difflib.get_close_matches(name, self.names(), 1))
        raise MissingPluginError(f"{cause} Load a plug-in with plugins=[FILE] or --plugin FILE.")

    def from_a_plugin(self, name: str) -> Member | None:
        """Return the member if a plug-in has registered it. This imports nothing."""
        return None if name in self._built_in else self._members.get(name)

    def plugins(self) -> list[Plugin]:
        return [member.plugin for member in self._members.values() if member.plugin]

    def add(self, member: Member) -> None:
        """Add a member. A plug-in's replaces an earlier plug-in's, as when a notebook's cell is run again."""
        if not re.fullmatch(r"[a-z][a-z0-9_-]{0,39}", member.name):
            raise InputError(f"{member.name!r} cannot name a plug-in's {self.kind}. Use a to z, digits, - and _.")
        if member.plugin and member.name in self._built_in:
            raise InputError(f"{member.plugin.name} registers the built-in {self.kind} {member.name}. Rename it.")
        self._members[member.name] = member

    def decorator(self, name: str, **traits: Any) -> Decorator:
        if not isinstance(name, str):
            raise InputError(f'Give the {self.kind} a name, as in @graphter.register_…("mine").')
        namespace = sys._getframe(2).f_globals  # that of the code which called `register_…`
        is_ours = namespace.get("__name__") == f"{self._package}.{name}"

        def register[Implementation: Callable[..., Any]](implementation: Implementation) -> Implementation:
            self.add(member := Member(name, implementation, None if is_ours else Plugin.owning(namespace), traits))
            namespace.get("__graphter_members__", []).append((self, member))
            return implementation

        return register


TRANSFORMS = Registry(
    "transformation", "transform.kind", "graphter.transforms", ("translation", "rotation", "shear", "lowpass")
)
ENCODERS = Registry("encoder", "model.encoder", "graphter.models.encoders", ("dgcnn", "static", "pointnet"))
OBJECTIVES = Registry("objective", "pretrain.objective", "graphter.objectives", ("graphter", "contrastive"))
PROBES = Registry("probe", "probe.kind", "graphter.probes", ("linear", "head", "finetune"))
REGISTRIES = (TRANSFORMS, ENCODERS, OBJECTIVES, PROBES)


def register_transform(name: str, *, parameters: int, low: float, high: float, limit: float | None = None) -> Decorator:
    """Register a function that moves points, as `transform.kind=NAME`.

    It is called as `function(points, values)` with the chosen points (B, M, 3) and their parameters
    (B, M, `parameters`), and returns the moved points (B, M, 3). If it has a parameter `context`, that gets a
    `TransformContext` with the whole clouds.

    Args:
        parameters: How many numbers describe a move. The decoder learns to predict them.
        low: Each is uniform between `low` and `high`, times `transform.magnitude`.
        high: See `low`.
        limit: What no parameter may exceed in size, whatever the magnitude.
    """
    if parameters < 1 or not low < high:
        raise InputError(f"The transformation {name} needs at least one parameter, and low below high.")
    return TRANSFORMS.decorator(name, parameters=parameters, low=low, high=high, limit=limit)


def register_encoder(name: str) -> Decorator:
    """Register a `torch.nn.Module` as `model.encoder=NAME`.

    It is built as `Class(config)`, has an attribute `channels`, and maps clouds (B, N, 3) to features
    (B, N, `channels`). Pooling, the probes and the decoder are added to it.
    """
    return ENCODERS.decorator(name)


def register_objective(name: str, *, views: int = 0) -> Decorator:
    """Register a `torch.nn.Module` as a loss for pretraining, with the weight `pretrain.objective.NAME`.

    It is built as `Class(config, channels)`, and called as `objective(encoder, clouds, noise)` with clouds (B, N, 3).
    It returns a loss for each cloud (B,). `noise.uniform(*shape)` draws random numbers (B, *shape) that are the same
    on any number of workers. An attribute `guess_loss` may give the loss of the best constant answer.

    Args:
        views: If above 0, `clouds` is a list of that many views (B, N, 3) of the batch, as `pretrain.views` says.
            Objectives without views then get the first, and the encoder runs once on each view, whoever asks.
    """
    return OBJECTIVES.decorator(name, views=views)


def register_probe(name: str, *, finetunes: bool = False) -> Decorator:
    """Register a `torch.nn.Module` as the head of `probe.kind=NAME`. There are two sorts.

    One with a method `fit(inputs, labels, weights)` is fitted at once, and can be cross-validated. It is built as
    `Class(config, inputs, outputs)`, and maps vectors (…, inputs) to logits (…, outputs). A vector is a cloud's
    embedding, or for parts a point's features and its cloud's one-hot category. What `fit` learns must be kept in
    parameters or buffers.

    One without `fit` is trained with SGD. It is built as `Class(config, channels, outputs, categories)`, and called as
    `head(features, category, noise)` with features (B, N, channels). For classes, `category` is None and it returns
    logits (B, outputs). For parts, `category` is one-hot (B, categories) and it returns (B, N, outputs).

    Args:
        finetunes: Whether SGD trains the encoder too.
    """
    return PROBES.decorator(name, finetunes=finetunes)
