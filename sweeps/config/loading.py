"""Building a checked spec from a preset, a file or a mapping, further settings, and a stored sweep of that name."""

import hashlib
import re
import unicodedata
from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from graphter.config import settings
from graphter.config.sections import MAX_POINTS
from graphter.config.settings import Tree
from graphter.config.tree import Config, given_settings, load_config, load_plugins_of, read_file, settings_to_continue
from graphter.errors import InputError
from graphter.io.storage import locate
from sweeps.config import space, space_syntax
from sweeps.config.sections import MAX_TRIALS, SweepSections, checked_name
from sweeps.config.spec import METRICS, RANKME, Spec

PRESETS = Path(__file__).parent / "presets"
DEFAULT_PRESET = "quickstart"
GRACE_STEPS = {"halving": 100, "asha": 500, "none": 500}  # a trial that is only paused can still come back
_ON_WHEN_EMPTY = ("finalists", "survivor")

SpecLike = str | PathLike[str] | Mapping[str, Any] | None


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))


def load_spec(source: SpecLike, overrides: Tree, stored_spec: Callable[[str], Spec | None] = lambda name: None) -> Spec:
    """Build a spec, and load the plug-ins that it names.

    Args:
        source: A preset's name, a YAML file, or a mapping with what such a file would hold.
        overrides: Settings that win over it. Setting a searched key takes it out of the search.
        stored_spec: Looks up the sweep of a name. Its settings stand in for all that the user has not set, a preset's
            too, so the same command continues it whatever has become of the defaults.
    """
    if isinstance(source, Mapping):
        tree, preset = {"name": "sweep", **given_settings(source)}, None
    else:
        path = _find(str(source or DEFAULT_PRESET))
        tree, preset = {"name": _name_of(path), **read_file(path)}, path.stem if path.parent == PRESETS else None
    load_plugins_of(overrides if "plugins" in overrides else tree)
    tree, overrides = ({key: value for key, value in each.items() if key != "plugins"} for each in (tree, overrides))
    name = checked_name(str(overrides.get("name", tree["name"])))
    if stored := stored_spec(name):
        if preset and stored.preset not in (None, preset):
            raise InputError(f"{name} is a sweep of the preset {stored.preset}. Start another with name=NEW.")
        set_here = {key: value for key, value in tree.items() if not preset or key in ("name", "device", "resources")}
        with_space = stored.auto or not _space_in(set_here)
        tree = over(_as_settings(stored, settings.merged(set_here, overrides), with_space), set_here)
        return build_spec(over(tree, overrides), stored.preset)
    tree = over(tree, overrides)
    return _unsettled(tree, preset) if _is_auto(tree) else build_spec(tree, preset)


def build_spec(tree: Tree, preset: str | None = None) -> Spec:
    """Check all that has been set, and fill in the defaults."""
    tree = dict(tree)
    known = [*settings.keys(Config), *settings.keys(SweepSections)]
    for key in settings.flat(tree):
        if key.partition(".")[0] not in {**Config.model_fields, **SweepSections.model_fields}:
            raise InputError(settings.unknown_key(key, known))
    given = {key: tree.pop(key, None) for key in SweepSections.model_fields}
    own: dict[str, Any] = {
        key: value for key, value in given.items() if value or (key in _ON_WHEN_EMPTY and value == {})
    }
    if isinstance(own.get("search"), dict):
        if "conditions" in own["search"]:
            raise InputError("search.conditions is not a known key. Write `when` beside a searched key's values.")
        searched, conditions = space_syntax.read_space(own["search"].get("space"), tree)
        own["search"] = {**own["search"], "space": searched, "conditions": conditions}
    sections = settings.validated(SweepSections, own)
    if sections.encoder:
        sections = sections.model_copy(update={"encoder": str(locate(sections.encoder, "encoder"))})
    spec = Spec(**dict(sections), fixed=_fixed_settings(sections, tree), preset=preset)
    spec = _with_its_pruner(spec)
    _check(spec)
    return spec


def _with_its_pruner(spec: Spec) -> Spec:
    if (search := spec.search) is None:
        return spec
    pruner = search.pruner if "pruner" in search.model_fields_set or spec.can_train_on else "asha"
    grace = GRACE_STEPS[pruner] if search.grace_steps is None else search.grace_steps
    return spec.model_copy(update={"search": search.model_copy(update={"pruner": pruner, "grace_steps": grace})})


def _is_auto(tree: Tree) -> bool:
    return settings.validated(SweepSections, {"name": tree["name"], "auto": tree.get("auto") or False}).auto


def _unsettled(tree: Tree, preset: str | None) -> Spec:
    """Check what the user has set for `auto`, beside sizes that rule nothing out. It chooses the real ones later."""
    given = settings.flat(tree)
    if not given.get("search.time_budget"):
        raise InputError("auto needs to know how long it may take. Add search.time_budget=, such as 15m or 2h.")
    lenient = {} if given.get("pretrain.init") else settings.nested({"data.points": MAX_POINTS, "model.k": 1})
    spec = build_spec(over(lenient | {"survivor": {}}, tree), preset)
    if not spec.stretches:
        raise InputError(
            "auto trains one model on until its deadline, so it cannot go with encoder, pretrain.schedule=cosine, "
            "survivor=null or search.deadline=false. Leave that out."
        )
    return spec.model_copy(update={"unsettled": tree})


def _name_of(path: Path) -> str:
    """Name a sweep after its file, with `-` for what a name cannot hold."""
    plain = "".join(letter for letter in unicodedata.normalize("NFKD", path.stem) if not unicodedata.combining(letter))
    name = re.sub(r"[^\w.-]+", "-", re.sub(r"^[\W_]+|[^\w.-]+$", "", plain, flags=re.A), flags=re.A)[:100]
    if plain.isascii() and name:
        return name
    digest = hashlib.sha256(ascii(plain).encode()).hexdigest()[:6]  # or two files could get one name
    return f"{name[:90] or 'sweep'}-{digest}"


def _space_in(tree: Tree) -> Any:
    return tree["search"].get("space") if isinstance(tree.get("search"), dict) else None


def over(tree: Tree, later: Tree) -> Tree:
    """Merge `later` over `tree`. A key that it sets is no longer searched."""
    if isinstance(searched := _space_in(tree), dict):
        pinned = tuple(f"{key}." for key in settings.flat(later))
        kept = {key: leaf for key, leaf in settings.flat(searched).items() if not f"{key}.".startswith(pinned)}
        tree = {**tree, "search": {**tree["search"], "space": settings.nested(kept)}}
    return settings.merged(tree, later)


def _as_settings(stored: Spec, given: Tree, with_space: bool) -> Tree:
    """Write a stored spec as a user would, without the resources, which belong to today's machines."""
    tree = stored.model_dump(include=set(SweepSections.model_fields) - {"resources"}, exclude_none=True)
    if stored.search:
        written = space_syntax.as_written(stored.space, tree["search"].pop("conditions"))
        tree["search"]["space"] = settings.nested(written if with_space else {})
    return settings.merged(settings_to_continue(stored.fixed, given), tree)


def _find(source: str) -> Path:
    if Path(source).is_file():
        return Path(source)
    if source.lower() in preset_names():
        return PRESETS / f"{source.lower()}.yaml"
    raise InputError(f"{source} is neither a file nor a preset. The presets are {', '.join(preset_names())}.")


def _fixed_settings(sections: SweepSections, given: Tree) -> Tree:
    searched, conditions = (sections.search.space, sections.search.conditions) if sections.search else ({}, {})
    a_trial = settings.merged(given, settings.nested(space.stand_ins(searched, conditions)))
    if sections.encoder:
        if not all(key.startswith(("probe.", "options.", "data.size", "data.align", "data.turns")) for key in searched):
            raise InputError("A spec with `encoder` only probes, so it can search only the probe. Add search=null.")
        from graphter.runs.probing import open_encoder, probe_config

        config = probe_config(open_encoder(sections.encoder, given), a_trial)
    elif settings.flat(given).get("pretrain.init"):
        for key in searched.keys() & {"model.width", "model.encoder", "data.features"}:
            raise InputError(
                f"pretrain.init has one {key.partition('.')[2]}, so {key} cannot be searched. Take it out of the space."
            )
        from graphter.runs.pretraining import defaults_of_init

        given = settings.merged(defaults_of_init(a_trial), given)
        config = load_config(given, a_trial)
    else:
        config = load_config(a_trial)
    if config.device == "cpu" and sections.resources.gpus_per_worker:
        raise InputError("device=cpu would leave the GPUs of resources.gpus_per_worker idle. Leave one of them out.")
    varying = searched.keys() - conditions.keys()
    if "pretrain.optimizer" in searched:  # each optimiser brings its own defaults
        varying |= {"pretrain.lr", "pretrain.weight_decay"} - set(settings.flat(given))
    return {key: value for key, value in settings.flat(config.model_dump()).items() if key not in varying}


def _check(spec: Spec) -> None:
    for registry, name in spec.members():
        registry.require(name)
    search = spec.search
    if search and not (spec.space or search.repeats > 1 or search.metric or "time_budget" in search.model_fields_set):
        raise InputError("search.space is empty. Give it a key, such as `model.k: [10, 20]`, or set search=null.")
    for params in spec.queued:
        if outside := space.outside(spec.space, params):
            raise InputError(
                f"search.start_from: {outside} is outside search.space. Give a value within it, or widen it."
            )
    if spec.survivor and (spec.paper or (spec.finalists and spec.finalists.compare)):
        raise InputError(
            "With a survivor, only that one model is scored on test, so there can be no finalists.compare or paper's "
            "table. Add survivor=null."
        )
    if spec.fixed["pretrain.time_budget"] and not spec.encoder:
        raise InputError(
            "pretrain.time_budget is for `graphter pretrain`, since a sweep compares trials after the same epochs. "
            "Limit a sweep with search.time_budget, or with pretrain.epochs."
        )
    task = spec.fixed["task"]
    if spec.metric == RANKME:
        raise InputError(
            f"search.metric={RANKME} ranks encoders nearly backwards, so no sweep starts or continues with it. Label "
            "some shapes and start one without it under a new name=, or use `graphter pretrain` and search nothing."
        )
    if spec.metric not in METRICS[task]:
        raise InputError(
            f"search.metric={spec.metric} cannot rank trials. For {task}, use {' or '.join(METRICS[task])}."
        )
    if spec.search and spec.search.sampler == "grid" and space.size(spec.space) > MAX_TRIALS:
        raise InputError(
            f"search.sampler=grid needs at most {MAX_TRIALS:,} combinations. Give each range a `step`, or use tpe."
        )
    device, gpus = spec.fixed["device"], spec.resources.gpus_per_worker
    if ":" in device:
        raise InputError(f"device={device} is not allowed in a sweep, where Ray assigns the GPUs. Use device=auto.")
    if device == "cuda" and gpus == 0:
        raise InputError("device=cuda cannot work with resources.gpus_per_worker=0. Leave one of them out.")
    if spec.resources.workers > 1 and gpus is not None and 0 < gpus < 1:
        raise InputError("The workers of one trial cannot share a GPU. Set resources.gpus_per_worker=1.")
