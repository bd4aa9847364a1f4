"""Writes the manual's page of keys from their declarations: python -m sweeps.config.manual > docs/keys.md"""

from graphter.config.reference import reference_of
from graphter.config.tree import Config
from sweeps.config.sections import SweepSections

_OPENING = """<!-- `make docs` writes this page from the descriptions in graphter/config and sweeps/config. -->
# Keys

This page lists every setting, with its meaning and its default. `--help` shows the same list for each command.
Give a key as `key=value`, or [in a YAML file](configuration.md):

```sh
graphter pretrain transform.kind=rotation transform.rate=0.5 pretrain.epochs=3 --out runs/keys
```

The defaults are the paper's, except for AdamW, the flat schedule, the light decoder and the standardised targets.
[Results](results.md#the-defaults) compares them."""
_RUN, _SWEEP = "run", "sweep"
# For each section of the settings: its heading, and where the manual explains it.
_SECTIONS = {
    _RUN: ("The run", "[How it works](method.md) introduces the words that are used here."),
    "data": ("Data", "See [Data](data.md), [Labels](labels.md) and [Size, pose and attributes](inputs.md)."),
    "transform": ("Moving points", "See [the pretext task](method.md#learning-without-labels)."),
    "model": ("The network", "See [the encoder](method.md#the-encoder)."),
    "pretrain": ("Pretraining", "See [Training](training.md#pretraining)."),
    "probe": ("Probes", "See [Training](training.md#probes)."),
    _SWEEP: ("The sweep", "The keys from here on are for `graphter-sweep` alone. See [Sweeps](sweeps.md)."),
    "search": ("The search", "See [Sweeps](sweeps.md#the-search-space) and [Budgets](budgets.md)."),
    "finalists": ("Finals", "See [Choosing a model](choosing.md)."),
    "survivor": ("The survivor", "See [Budgets](budgets.md#the-survivor)."),
    "registry": ("The registry", "See [Choosing a model](choosing.md#the-registry)."),
    "resources": ("Resources", "See [Clusters](clusters.md#resources)."),
}


def keys_page() -> str:
    rows: dict[str, list[str]] = {section: [] for section in _SECTIONS}
    for tree, top in ((Config, _RUN), (SweepSections, _SWEEP)):
        for name, meaning, default in reference_of(tree):
            rows[name.partition(".")[0] if "." in name else top].append(f"| `{name}` | {meaning} | {default} |")
    tables = (
        "\n".join([f"## {heading}\n\n{pointer}\n\n| key | meaning | default |\n| --- | --- | --- |", *rows[section]])
        for section, (heading, pointer) in _SECTIONS.items()
    )
    return "\n\n".join([_OPENING, *tables])


if __name__ == "__main__":
    print(keys_page())
