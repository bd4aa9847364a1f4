"""What the user asked for: graphter's settings, and the sections that only a sweep has."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, cast

from pydantic import Field

from graphter.config import members, settings
from graphter.config.sections import MAX_POINTS
from graphter.config.settings import Tree
from graphter.config.tree import ENDLESS, Config, moved_count, recorded_settings, resolved_config
from graphter.errors import InputError
from graphter.plugins.loading import Plugin
from graphter.plugins.registry import OBJECTIVES, PROBES, REGISTRIES, Registry
from sweeps.config import space
from sweeps.config.sections import MAX_TRIALS, SweepSections
from sweeps.config.space import Conditions, Params, Space, Value

DEFAULT_TRIALS = 16
# What trials may be ranked by. The first is the default, and the second where one class dominates.
METRICS = {
    "classification": ("val/accuracy", "val/class_accuracy"),
    "segmentation": ("val/miou", "val/class_miou", "val/miou_flat"),
    "regression": ("val/r2",),
}
RANKME = "val/rankme"  # stored sweeps may have been ranked by it. They open and report, and run no further
SETTLED = ("imbalanced", "labelled", "reasons")  # when a sweep begins, and then kept
_WEIGHT = f"{OBJECTIVES.key}."


class Spec(SweepSections):
    """A checked description of a sweep, from which the settings of each of its runs follow."""

    fixed: Tree  # every setting that holds where no searched value does, resolved, under dotted keys
    preset: str | None = None  # the one that it began as
    imbalanced: bool = False  # whether one class dominates the data. That is settled when the sweep begins
    labelled: bool = True  # likewise
    reasons: dict[str, str] = Field(default={})  # sentences on what `auto` chose, by label
    unsettled: Tree | None = Field(default=None, exclude=True)  # the user's settings, until `auto` has added its own

    @classmethod
    def from_record(cls, stored: Tree) -> "Spec":
        """Read the spec in sweep.json, whichever release wrote it."""
        if stored["search"]:  # before version 3, a budget only limited when trials start
            stored = stored | {"search": {"deadline": False, **stored["search"]}}
        spec = cls.model_validate(stored, extra="ignore")
        always_searched = spec.space.keys() - spec.conditions.keys()
        fixed = {key: value for key, value in recorded_settings(spec.fixed).items() if key not in always_searched}
        return spec.model_copy(update={"fixed": fixed})

    @property
    def metric(self) -> str:
        return (self.search and self.search.metric) or METRICS[self.fixed["task"]][self.imbalanced]

    @property
    def measure(self) -> str:
        """The metric without its split."""
        return self.metric.removeprefix("val/")

    @property
    def probes(self) -> bool:
        """Whether trials are scored by a probe. That takes labels, and some stored sweeps were ranked by RankMe."""
        return self.labelled and self.metric != RANKME

    @property
    def budget(self) -> float | None:
        return self.search.time_budget if self.search else None

    @property
    def deadline(self) -> float | None:
        """The budget, if it covers the whole command."""
        return self.budget if self.search and self.search.deadline else None

    @property
    def pauses(self) -> bool:
        return self.search is not None and self.prunes and self.search.pruner == "halving"

    @property
    def has_trials(self) -> bool:
        """Whether any run is scored as a trial. With nothing to choose from, a survivor starts as one at once."""
        return bool(self.space or self.finalists or not self.survivor)

    @property
    def stretches(self) -> bool:
        """Whether the search leaves most of the budget to its survivor."""
        return bool(self.survivor and self.deadline and self.can_train_on)

    @property
    def survivor_epochs(self) -> int:
        """The epoch at which the survivor ends, unless the deadline comes first."""
        further = self.can_train_on and self.survivor and (self.survivor.epochs or ENDLESS * self.stretches)
        return max(self.fixed["pretrain.epochs"], further or 0)

    @property
    def prunes(self) -> bool:
        return self.search is not None and self.search.pruner != "none" and bool(self.space)

    @property
    def can_train_on(self) -> bool:
        """Whether every run has the flat schedule, so that more epochs continue it."""
        return not self.encoder and set(self.values_of("pretrain.schedule")) == {"flat"}

    @property
    def model_name(self) -> str:
        return self.registry.name or self.name

    @property
    def space(self) -> Space:
        return self.search.space if self.search else {}

    @property
    def conditions(self) -> Conditions:
        return self.search.conditions if self.search else {}

    @property
    def repeats(self) -> int:
        return self.search.repeats if self.search else 1

    @cached_property
    def default(self) -> Params | None:
        """The setting in `survivor.default`, or the nearest that the search's space holds."""
        given = self.survivor.default if self.survivor and self.space else None
        return None if given is None else self.nearest_to(given)

    def nearest_to(self, given: Tree) -> Params:
        """Return the searched values that come closest to these settings, and to the defaults of all others."""
        room_for_any_k = {} if "data.points" in self.space else {"data.points": MAX_POINTS}
        wanted = settings.flat(resolved_config(self.fixed, given, room_for_any_k).model_dump())
        values: Tree = {key: members.default_of(key) if wanted.get(key) is None else wanted[key] for key in self.space}
        held = {key: space.nearest(self.space[key], value) for key, value in values.items()}
        return space.applicable(held, self.conditions)

    @cached_property
    def queued(self) -> list[Params]:
        """The settings to try first: the default, then those in `search.start_from`."""
        queued = [self.default] if self.default else []
        for given in self.search.start_from if self.search else []:
            if isinstance(given, dict):
                if unsearched := sorted(given.keys() - self.space.keys()):
                    raise InputError(
                        f"search.start_from: {unsearched[0]} is not in search.space. Add it there, or remove it."
                    )
                queued.append(self.params_in(settings.flat(resolved_config(self.fixed, given).model_dump())))
        return queued

    @cached_property
    def trial_limit(self) -> int:
        if self.search is None:
            return 1
        wanted = self.search.trials or (
            MAX_TRIALS if self.search.sampler == "grid" or self.deadline else DEFAULT_TRIALS
        )
        if space.size(self.space) > MAX_TRIALS:
            return wanted
        return min(wanted, self.distinct_settings())

    @property
    def widest_finals(self) -> int:
        """How many runs of the finals can be under way together."""
        plan = self.finalists
        return max(min(plan.top, self.trial_limit), 2 * len(plan.compare)) * plan.seeds if plan else 0

    def is_under_train(self, workers: int) -> bool:
        """Tell whether runs on that many workers go through Ray Train, or save its start by staying in Tune's actor."""
        return workers > 1 or not (self.space or self.survivor)

    def grid(self) -> Iterator[Params]:
        """Yield the possible settings of a finite space. Conditions make some of them equal."""
        return filter(self.is_possible, (space.applicable(each, self.conditions) for each in space.grid(self.space)))

    def distinct_settings(self) -> int:
        """Count the experiments that a finite space holds."""
        return len(set(map(self.experiment, self.grid())))

    def is_possible(self, params: Params) -> bool:
        """Tell whether values that are each allowed also go together: k fits the cloud, and some loss is on."""
        values = {**self.fixed, **params}
        return values["model.k"] <= values["data.points"] and any(v for k, v in values.items() if k.startswith(_WEIGHT))

    def experiment(self, params: Params) -> tuple[object, ...]:
        """Return a key that is equal for settings that do the same, such as rates that move as many points."""
        own = {key: value for key, value in params.items() if key not in self.fixed or self.fixed[key] != value}
        rate, sampling = (own.pop(key, self.fixed.get(key)) for key in ("transform.rate", "transform.sampling"))
        points: Any = own.get("data.points", self.fixed.get("data.points"))
        moved = moved_count(cast(float, rate), points)
        return moved, "global" if moved == points else sampling, *sorted(own.items())

    def params_in(self, flat: Tree) -> Params:
        """Pick the searched values out of a run's whole settings."""
        found: Tree = {key: flat[key] if key in flat else members.default_of(key) for key in self.space}
        return space.applicable(found, self.conditions)

    def values_of(self, key: str) -> list[Value]:
        """Return the values that a key can have in a trial. Of a range, they are its ends."""
        return [
            *(space.ends(self.space[key]) if key in self.space else []),
            *([self.fixed[key]] if key in self.fixed else []),
        ]

    def members(self) -> Iterator[tuple[Registry, str]]:
        """Yield every transformation, encoder, objective and probe that a run of the sweep may use."""
        for registry in members.OF_A_PROBE if self.encoder else REGISTRIES:
            yield from ((registry, str(name)) for name in self.values_of(registry.key))
        for key in {} if self.encoder else {**self.fixed, **self.space}:
            if key.startswith(_WEIGHT) and any(self.values_of(key)):
                yield OBJECTIVES, key.removeprefix(_WEIGHT)
        final_probes = [self.finalists.probe, *self.finalists.compare] if self.finalists else []
        final_probes += [self.survivor.probe] if self.survivor else []
        yield from ((PROBES, probe["kind"]) for probe in final_probes if "kind" in probe)

    def plugins(self) -> list[Plugin]:
        """List the loaded plug-ins that `members` come from."""
        return list(members.plugins_of(self.members()).values())

    def plugin_digests(self) -> dict[str, str]:
        """Return their fingerprints, to stand among the sweep's inputs."""
        return members.digests_of(self.members())

    def as_written(self) -> Tree:
        """Return the spec under the keys that users write, for telling them what differs."""
        tree = self.model_dump(exclude={"preset", *SETTLED})
        if self.search:
            tree["search"]["metric"] = self.metric
        fixed = tree.pop("fixed")
        # A stored sweep lacks the keys that were added after it began. `from_record` adds those that matter.
        defaults = {key: value for key, value in settings.flat(Config().model_dump()).items() if key not in self.space}
        return {**defaults, **fixed, **tree}

    def config(self, params: Params | None = None, final_seed: int | None = None, probe: Tree | None = None) -> Config:
        """Return the whole settings of one run.

        Args:
            params: The searched values. A key that they lack gets one of its values.
            final_seed: The seed of a run of the finals, which also uses `finalists.probe`.
            probe: Further changes to the probe: a comparison's, or the survivor's.
        """
        final = {"seed": final_seed, "probe": self.finalists.probe} if self.finalists and final_seed is not None else {}
        stand_ins = space.stand_ins(self.space, self.conditions)
        return resolved_config(self.fixed, stand_ins, params, final, {"probe": probe or {}})

    def flat_config(self, params: Params, final_seed: int | None = None) -> Tree:
        return settings.flat(self.config(params, final_seed).model_dump())
