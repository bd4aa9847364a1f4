"""What the user asked for: graphter's settings, and the sections that only a sweep has."""

from functools import cached_property
from pathlib import Path
from typing import Any

from graphter import settings
from graphter.config import Config, load_config, moved_count
from graphter.errors import InputError
from graphter.settings import Tree
from graphter.storage import locate
from sweeps import space
from sweeps.sections import MAX_TRIALS, SweepSections
from sweeps.space import Params, Space

PRESETS = Path(__file__).parent / "presets"
DEFAULT_PRESET = "quickstart"
DEFAULT_TRIALS = 16
# What trials may be ranked by. The first is the default.
METRICS = {
    "classification": ("val/accuracy", "val/class_accuracy"),
    "segmentation": ("val/miou", "val/class_miou", "val/miou_flat"),
}
RANKME = "val/rankme"


class Spec(SweepSections):
    fixed: Tree  # every setting that all trials share, resolved, under dotted keys

    @property
    def metric(self) -> str:
        return (self.search and self.search.metric) or METRICS[self.fixed["task"]][0]

    @property
    def probes(self) -> bool:
        """Whether trials are scored by a probe, and not by the heuristic that needs no labels."""
        return self.metric != RANKME

    @property
    def prunes(self) -> bool:
        return self.search is not None and self.search.pruner == "asha" and bool(self.space) and self.probes

    @property
    def model_name(self) -> str:
        return self.registry.name or self.name

    @cached_property
    def queued(self) -> list[Params]:
        """The settings in `search.start_from`. A searched key that one leaves out has its default."""
        queued = []
        for given in self.search.start_from if self.search else []:
            if isinstance(given, dict):
                if unsearched := sorted(given.keys() - self.space.keys()):
                    raise InputError(
                        f"search.start_from: {unsearched[0]} is not in search.space. Add it there, or remove it."
                    )
                resolved = settings.flat(load_config(self.fixed, given).model_dump())
                queued.append({key: resolved[key] for key in self.space})
        return queued

    @property
    def measure(self) -> str:
        """The metric without its split."""
        return self.metric.removeprefix("val/")

    @property
    def space(self) -> Space:
        return self.search.space if self.search else {}

    @property
    def repeats(self) -> int:
        return self.search.repeats if self.search else 1

    @cached_property
    def trial_limit(self) -> int:
        if self.search is None:
            return 1
        wanted = self.search.trials or (MAX_TRIALS if self.search.sampler == "grid" else DEFAULT_TRIALS)
        if space.size(self.space) > MAX_TRIALS:
            return wanted
        return min(wanted, self.distinct_settings())

    def distinct_settings(self) -> int:
        """How many experiments a finite space holds."""
        return len(set(map(self.experiment, space.grid(self.space))))

    @property
    def widest_finals(self) -> int:
        """How many runs of the finals can be under way together."""
        plan = self.finalists
        return max(min(plan.top, self.trial_limit), 2 * len(plan.compare)) * plan.seeds if plan else 0

    def experiment(self, params: Params) -> tuple[object, ...]:
        """Equal for settings that do the same: rates that move as many points, and any sampling of all points."""
        values = {**self.fixed, **params}
        moved = moved_count(values.pop("transform.rate"), values["data.points"])
        if moved == values["data.points"]:
            values["transform.sampling"] = "global"
        return moved, *sorted(values.items())

    def as_written(self) -> Tree:
        """Under the keys that users write, for telling them what differs."""
        tree = self.model_dump()
        if self.search:
            tree["search"]["metric"] = self.metric
        fixed = tree.pop("fixed")
        # A stored sweep lacks the keys that were added after it began, and ran as their defaults do.
        defaults = {key: value for key, value in settings.flat(Config().model_dump()).items() if key not in self.space}
        return {**defaults, **fixed, **tree}

    def config(self, params: Params | None = None, final_seed: int | None = None, probe: Tree | None = None) -> Config:
        """A trial's settings, or with `final_seed` a finalist's, or with `probe` too a comparison's.

        Keys that `params` lacks take their first value.
        """
        final = {"seed": final_seed, "probe": self.finalists.probe} if self.finalists and final_seed is not None else {}
        return load_config(self.fixed, space.first_values(self.space), params, final, {"probe": probe or {}})

    def flat_config(self, params: Params, final_seed: int | None = None) -> Tree:
        return settings.flat(self.config(params, final_seed).model_dump())


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))


def load_spec(source: str | None, overrides: Tree) -> Spec:
    """A YAML file or a preset, then `overrides`. Overriding a searched key takes it out of the search."""
    path = _find(source or DEFAULT_PRESET)
    tree = settings.merged({"name": path.stem}, settings.read_file(path))
    if isinstance(tree.get("search"), dict) and isinstance(tree["search"].get("space"), dict):
        searched = settings.flat(tree["search"]["space"])
        pinned = tuple(f"{key}." for key in settings.flat(overrides))
        tree["search"]["space"] = settings.nested(
            {key: leaf for key, leaf in searched.items() if not f"{key}.".startswith(pinned)}
        )
    tree = settings.merged(tree, overrides)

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
    spec = Spec(**dict(sections), fixed=_fixed_settings(sections, tree))
    _check(spec)
    return spec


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
        from graphter.training.probing import open_encoder, probe_config

        return settings.flat(probe_config(open_encoder(sections.encoder, given), given).model_dump())
    searched = sections.search.space if sections.search else {}
    if settings.flat(given).get("pretrain.init"):
        if "model.width" in searched:
            raise InputError(
                "pretrain.init has one width, so model.width cannot be searched. Take it out of the space."
            )
        from graphter.training.pretraining import network_of_init

        first_trial = settings.merged(given, settings.nested(space.first_values(searched)))
        given = settings.merged(network_of_init(first_trial), given)
    resolved = settings.flat(load_config(given, space.first_values(searched)).model_dump())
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
    if spec.metric not in (*METRICS[task], RANKME):
        raise InputError(
            f"search.metric={spec.metric} cannot rank trials. For {task}, use {' or '.join(METRICS[task])}; "
            f"without labels, {RANKME}."
        )
    if not spec.probes and "model.width" in spec.space:
        raise InputError(f"{RANKME} grows with the width, so it cannot choose one. Set model.width to a single value.")
    if not spec.probes and (spec.finalists or spec.paper):
        key = "finalists" if spec.finalists else "paper"
        raise InputError(f"{RANKME} is a heuristic, which gives no verdict or test score. Add {key}=null.")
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
