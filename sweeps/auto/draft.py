"""A spec in the making: the user's settings, over those that `auto` has chosen so far."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from graphter.config import settings
from graphter.config.settings import Tree
from graphter.config.tree import Config
from graphter.runs.pretraining import defaults_of_init
from sweeps.config.loading import build_spec, over
from sweeps.config.space import Params
from sweeps.config.spec import Spec

# docs/results.md has the measurements behind these.
RECIPES: dict[str, Tree] = {
    "classification": {
        "transform.rate": 1,
        "pretrain.objective.contrastive": 0.3,
        "pretrain.batch_size": 16,
        "pretrain.norm_group": 16,
    },
    "segmentation": {"pretrain.objective.contrastive": 0.3, "pretrain.views.turn": False, "pretrain.batch_size": 8},
}
_FOR_EVERY_TASK = {"data.resample": "farthest", "probe.c": "auto", "pretrain.epochs": 1}


@dataclass(frozen=True)
class Draft:
    """Choices count only where the user has not set that key. All keys are dotted."""

    asked: Spec  # what the user's settings give by themselves
    given: Tree
    choices: Tree
    reasons: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, spec: Spec) -> "Draft":
        given = {key: own for key, own in (spec.unsettled or {}).items() if key != "survivor" or isinstance(own, dict)}
        if spec.fixed["pretrain.init"]:  # its network and data are as good as set
            own = {key: value for key, value in given.items() if key in Config.model_fields}
            given = settings.merged(defaults_of_init(own), given)
        length = {"survivor.epochs": spec.fixed["pretrain.epochs"]} if "pretrain.epochs" in settings.flat(given) else {}
        return cls(spec, given, _FOR_EVERY_TASK | RECIPES[spec.config().network_task] | length)

    def is_free(self, key: str) -> bool:
        """Tell whether the user has neither set nor searched that key."""
        fixed = settings.flat(self.given)
        return key not in self.asked.space and not any(f"{key}.".startswith(f"{each}.") for each in fixed)

    def users_values(self, key: str) -> list[Any]:
        return [] if self.is_free(key) else self.asked.values_of(key)

    def choosing(self, choices: Tree) -> "Draft":
        return replace(self, choices=self.choices | choices)

    def because(self, label: str, sentence: str) -> "Draft":
        return replace(self, reasons=self.reasons | {label: sentence})

    def spec(self) -> Spec:
        return self._spec

    def default(self) -> Params:
        """Return the default's value for each searched key: the one chosen here, or the nearest in the space."""
        spec = self.spec()
        sizes = {key: self.choices[key] for key in ("data.points", "model.k") if key in self.choices}
        return spec.nearest_to(sizes | {key: self.choices[key] for key in self.choices.keys() & spec.space})

    def config(self) -> Config:
        """Return the settings of the default's trial."""
        return self.spec().config(self.default())

    def last_config(self) -> Config:
        """Return the settings that the default would have as the survivor."""
        spec = self.spec()
        return spec.config(self.default(), probe=spec.survivor.probe if spec.survivor else None)

    @cached_property
    def _spec(self) -> Spec:
        choices = {key: value for key, value in self.choices.items() if self.is_free(key.removeprefix("search.space."))}
        if not self.is_free("probe.points"):
            choices.pop("survivor.probe.points", None)
        tree = over({"survivor": {}} | settings.nested(choices), self.given)
        return build_spec(tree, self.asked.preset).model_copy(update={"reasons": self.reasons})
