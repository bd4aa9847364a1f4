"""Which members of the registries a configuration uses, and the plug-ins that they come from."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter, ValidationError

from graphter.config import settings
from graphter.errors import InputError
from graphter.plugins.loading import Plugin, load_installed
from graphter.plugins.registry import ENCODERS, OBJECTIVES, PROBES, REGISTRIES, TRANSFORMS, Option, Registry

if TYPE_CHECKING:
    from graphter.config.tree import Config

OF_PRETRAINING = (TRANSFORMS, ENCODERS, OBJECTIVES)
OF_A_PROBE = (ENCODERS, PROBES)
PLUGIN_INPUT = "plug-in of the "  # starts the name of a plug-in among a run's inputs


def members_in(config: "Config", registries: Iterable[Registry] = REGISTRIES) -> list[tuple[Registry, str]]:
    """Return the registry and the name of each member that `config` chooses."""
    names = {TRANSFORMS: [config.transform.kind], ENCODERS: [config.model.encoder], PROBES: [config.probe.kind]}
    names[OBJECTIVES] = [name for name, weight in config.pretrain.objective.items() if weight]
    return [(registry, name) for registry in registries for name in names[registry]]


def check_members(config: "Config", registries: Iterable[Registry] = REGISTRIES) -> None:
    """Raise MissingPluginError if `config` chooses a member that is neither built in nor loaded."""
    for registry, name in members_in(config, registries):
        registry.require(name)


def check_everything(config: "Config") -> None:
    """Check every name in a configuration that a user gave: its members, unused objectives, and options."""
    check_members(config)
    for name in config.pretrain.objective:
        OBJECTIVES.require(name)
    if unknown := [name for name in config.options if _options_of(name) is None]:
        raise InputError(f"options.{unknown[0]} belongs to no plug-in that is loaded. Check its name, and `plugins`.")


def plugins_in(config: "Config", registries: Iterable[Registry] = REGISTRIES) -> dict[str, Plugin]:
    """Return the loaded plug-ins that `config` uses, under names such as "encoder mine"."""
    return plugins_of(members_in(config, registries))


def plugins_of(chosen: Iterable[tuple[Registry, str]]) -> dict[str, Plugin]:
    """Do what `plugins_in` does, for members that are given by their registries and names."""
    members = ((registry, registry.from_a_plugin(name)) for registry, name in chosen)
    return {f"{registry.kind} {member.name}": member.plugin for registry, member in members if member and member.plugin}


def plugin_digests(config: "Config", registries: Iterable[Registry] = REGISTRIES) -> dict[str, str]:
    """Return fingerprints of the plug-ins that `config` uses, to stand among a run's inputs."""
    return digests_of(members_in(config, registries))


def digests_of(chosen: Iterable[tuple[Registry, str]]) -> dict[str, str]:
    """Do what `plugin_digests` does, for members that are given by their registries and names."""
    return {PLUGIN_INPUT + name: plugin.digest for name, plugin in plugins_of(chosen).items()}


def default_of(key: str) -> Option | None:
    """Return the value of an objective's weight or a plug-in's option that a configuration does not mention."""
    _, name, option = key.split(".")
    return (_options_of(name) or {}).get(option) if key.startswith("options.") else 0.0


def typed_options(name: str, given: dict[str, Any]) -> dict[str, Option]:
    """Convert a member's options from text to the types of their defaults, if its plug-in is loaded."""
    if (defaults := _options_of(name)) is None:
        return given
    typed = {}
    for key, value in given.items():
        where = f"options.{name}.{key}"
        if key not in defaults:
            raise ValueError(f"{where} is not an option of {name}. It has: {', '.join(defaults) or 'none'}.")
        try:
            typed[key] = TypeAdapter(type(defaults[key])).validate_python(value)
        except ValidationError:
            like = settings.spelled(defaults[key])
            raise ValueError(f"{where}={settings.spelled(value)} is not allowed: give a value like {like}.") from None
    return typed


def _options_of(name: str) -> dict[str, Option] | None:
    if not any(name in registry.names() for registry in REGISTRIES):
        load_installed()
    members = [member for registry in REGISTRIES if (member := registry.from_a_plugin(name))]
    return {key: default for member in members for key, default in member.options.items()} if members else None
