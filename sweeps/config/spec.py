"""What the user asked for: graphter's settings, and the sections that only a sweep has."""

from functools import cached_property

from graphter.config import settings
from graphter.config.settings import Tree
from graphter.config.tree import Config, moved_count, recorded_settings, resolved_config
from graphter.errors import InputError
from sweeps.config import space
from sweeps.config.sections import MAX_TRIALS, SweepSections
from sweeps.config.space import Params, Space

DEFAULT_TRIALS = 16
# What trials may be ranked by. The first is the default, and the second where one class dominates.
METRICS = {
    "classification": ("val/accuracy", "val/class_accuracy"),
    "segmentation": ("val/miou", "val/class_miou", "val/miou_flat"),
}
RANKME = "val/rankme"  # stored sweeps may have been ranked by it. They open and report, and run no further


class Spec(SweepSections):
    fixed: Tree  # every setting that all trials share, resolved, under dotted keys
    preset: str | None = None  # the one that it began as
    imbalanced: bool = False  # whether one class dominates the data. That is settled when the sweep begins

    @property
    def metric(self) -> str:
        return (self.search and self.search.metric) or METRICS[self.fixed["task"]][self.imbalanced]

    @property
    def probes(self) -> bool:
        """Whether trials were scored by a probe, as in all but the stored sweeps that RankMe ranked."""
        return self.metric != RANKME

    @property
    def prunes(self) -> bool:
        return self.search is not None and self.search.pruner == "asha" and bool(self.space)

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
                resolved = settings.flat(resolved_config(self.fixed, given).model_dump())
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
        tree = self.model_dump(exclude={"preset", "imbalanced"})
        if self.search:
            tree["search"]["metric"] = self.metric
        fixed = tree.pop("fixed")
        # A stored sweep lacks the keys that were added after it began. `from_record` adds those that matter.
        defaults = {key: value for key, value in settings.flat(Config().model_dump()).items() if key not in self.space}
        return {**defaults, **fixed, **tree}

    @classmethod
    def from_record(cls, stored: Tree) -> "Spec":
        """The spec in sweep.json, whichever release wrote it."""
        spec = cls.model_validate(stored, extra="ignore")
        fixed = {key: value for key, value in recorded_settings(spec.fixed).items() if key not in spec.space}
        return spec.model_copy(update={"fixed": fixed})

    def config(self, params: Params | None = None, final_seed: int | None = None, probe: Tree | None = None) -> Config:
        """A trial's settings, or with `final_seed` a finalist's, or with `probe` too a comparison's.

        Keys that `params` lacks take their first value.
        """
        final = {"seed": final_seed, "probe": self.finalists.probe} if self.finalists and final_seed is not None else {}
        return resolved_config(self.fixed, space.first_values(self.space), params, final, {"probe": probe or {}})

    def flat_config(self, params: Params, final_seed: int | None = None) -> Tree:
        return settings.flat(self.config(params, final_seed).model_dump())
