"""From a preset or a file, the command's settings, and a stored sweep of that name, to a checked spec."""

import hashlib
import re
import unicodedata
from pathlib import Path
from typing import Any

from graphter.config import settings
from graphter.config.settings import Tree
from graphter.config.tree import Config, resolved_config, settings_to_continue
from graphter.errors import InputError
from graphter.io.storage import Location, locate
from sweeps.config import space
from sweeps.config.sections import MAX_TRIALS, SweepSections, checked_name
from sweeps.config.spec import METRICS, RANKME, Spec
from sweeps.records import Sweep

PRESETS = Path(__file__).parent / "presets"
DEFAULT_PRESET = "quickstart"


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))


def load_spec(source: str | None, overrides: Tree, storage: Location | None = None) -> Spec:
    """A YAML file or a preset, then `overrides`. Overriding a searched key takes it out of the search.

    If `storage` holds a sweep of that name, its settings stand in for all that the user has not set, a preset's too.
    So the same command continues it, whatever has become of the defaults.
    """
    path = _find(source or DEFAULT_PRESET)
    tree, preset = {"name": _name_of(path), **settings.read_file(path)}, path.stem if path.parent == PRESETS else None
    name = checked_name(str(overrides.get("name", tree["name"])))
    if storage is not None and Sweep.is_at(storage / name):
        stored = Sweep.open(storage / name).spec
        if preset and stored.preset not in (None, preset):
            raise InputError(
                f"{storage / name} holds a sweep of the preset {stored.preset}. Start another with name=NEW."
            )
        set_here = {key: value for key, value in tree.items() if not preset or key in ("name", "device", "resources")}
        tree = _over(_as_settings(stored, settings.merged(set_here, overrides), not _space_in(set_here)), set_here)
        preset = stored.preset
    tree = _over(tree, overrides)

    known = [*settings.keys(Config), *settings.keys(SweepSections)]
    for key in settings.flat(tree):
        if key.partition(".")[0] not in {**Config.model_fields, **SweepSections.model_fields}:
            raise InputError(settings.unknown_key(key, known))
    given = {key: tree.pop(key, None) for key in SweepSections.model_fields}
    own: dict[str, Any] = {key: value for key, value in given.items() if value or (key, value) == ("finalists", {})}
    if isinstance(own.get("search"), dict):
        own["search"] = {**own["search"], "space": space.read_space(own["search"].get("space"), tree)}
    sections = settings.validated(SweepSections, own)
    if sections.encoder:
        sections = sections.model_copy(update={"encoder": str(locate(sections.encoder, "encoder"))})
    spec = Spec(**dict(sections), fixed=_fixed_settings(sections, tree), preset=preset)
    _check(spec)
    return spec


def _name_of(path: Path) -> str:
    """The file's name, with `-` for what a sweep's name cannot hold."""
    plain = "".join(letter for letter in unicodedata.normalize("NFKD", path.stem) if not unicodedata.combining(letter))
    name = re.sub(r"[^\w.-]+", "-", re.sub(r"^[\W_]+|[^\w.-]+$", "", plain, flags=re.A), flags=re.A)[:100]
    if plain.isascii() and name:
        return name
    digest = hashlib.sha256(ascii(plain).encode()).hexdigest()[:6]  # or two files could get one name
    return f"{name[:90] or 'sweep'}-{digest}"


def _space_in(tree: Tree) -> Any:
    return tree["search"].get("space") if isinstance(tree.get("search"), dict) else None


def _over(tree: Tree, later: Tree) -> Tree:
    """`later` over `tree`. A key that it sets is no longer searched."""
    if isinstance(searched := _space_in(tree), dict):
        pinned = tuple(f"{key}." for key in settings.flat(later))
        kept = {key: leaf for key, leaf in settings.flat(searched).items() if not f"{key}.".startswith(pinned)}
        tree = {**tree, "search": {**tree["search"], "space": settings.nested(kept)}}
    return settings.merged(tree, later)


def _as_settings(stored: Spec, given: Tree, with_space: bool) -> Tree:
    """A stored spec as a user would write it, without the resources, which belong to today's machines."""
    tree = stored.model_dump(include=set(SweepSections.model_fields) - {"resources"}, exclude_none=True)
    if stored.search:
        tree["search"]["space"] = settings.nested(space.as_written(stored.space) if with_space else {})
    return settings.merged(settings_to_continue(stored.fixed, given), tree)


def _find(source: str) -> Path:
    if Path(source).is_file():
        return Path(source)
    if source.lower() in preset_names():
        return PRESETS / f"{source.lower()}.yaml"
    raise InputError(f"{source} is neither a file nor a preset. The presets are {', '.join(preset_names())}.")


def _fixed_settings(sections: SweepSections, given: Tree) -> Tree:
    if sections.encoder:
        if sections.search and sections.search.space:
            raise InputError("A spec with `encoder` only probes, so it cannot search. Add search=null.")
        from graphter.runs.probing import open_encoder, probe_config

        return settings.flat(probe_config(open_encoder(sections.encoder, given), given).model_dump())
    searched = sections.search.space if sections.search else {}
    if settings.flat(given).get("pretrain.init"):
        if "model.width" in searched:
            raise InputError(
                "pretrain.init has one width, so model.width cannot be searched. Take it out of the space."
            )
        from graphter.runs.pretraining import defaults_of_init

        first_trial = settings.merged(given, settings.nested(space.first_values(searched)))
        given = settings.merged(defaults_of_init(first_trial), given)
    resolved = settings.flat(resolved_config(given, space.first_values(searched)).model_dump())
    varying = set(searched)
    if "pretrain.optimizer" in searched:  # each optimiser brings its own defaults
        varying |= {"pretrain.lr", "pretrain.weight_decay"} - set(settings.flat(given))
    return {key: value for key, value in resolved.items() if key not in varying}


def _check(spec: Spec) -> None:
    if spec.search and not spec.space and spec.search.repeats == 1 and spec.search.metric is None:
        raise InputError("search.space is empty. Give it a key, such as `model.k: [10, 20]`, or set search=null.")
    for params in spec.queued:
        if outside := space.outside(spec.space, params):
            raise InputError(
                f"search.start_from: {outside} is outside search.space. Give a value within it, or widen it."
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
