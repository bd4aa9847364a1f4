"""How MLflow's UI first shows a sweep: its table's columns and order, and its charts."""

import json
from typing import Any

from sweeps.config.spec import Spec
from sweeps.tracking.views import FINAL_SCORE, OWNER_TAG, RANK, SCORE

_COSTS = ("embed_ms", "training_seconds", "parameters")
_SECTION = "sweep"


def view_state(owner: str, spec: Spec, is_ranked: bool) -> str:
    """Return a view state of the UI: the sweep's runs unfolded, by their rank or, until they have one, by score."""
    figures = [RANK, SCORE, *[FINAL_SCORE] * bool(spec.finalists or spec.survivor), *_COSTS]
    columns = ["attributes.`Models`", *(f"metrics.`{name}`" for name in figures), "tags.`state`"]
    columns += [f"params.`{key}`" for key in spec.space]
    return json.dumps(
        {
            "searchFilter": f"tags.`{OWNER_TAG}` = '{owner}'",
            "orderByKey": f"metrics.`{RANK if is_ranked else SCORE}`",
            "orderByAsc": is_ranked,
            "selectedColumns": columns,
            "columnOrder": columns,
            "runsHiddenMode": "SHOW_ALL",
            "isAccordionReordered": True,  # or the UI would sort this section among those that it adds
            "compareRunSections": [{"uuid": _SECTION, "name": "The sweep", "display": True, "isReordered": True}],
            "compareRunCharts": [
                {"uuid": f"{_SECTION}-{number}", "metricSectionId": _SECTION, "deleted": False, "isGenerated": False}
                | chart
                for number, chart in enumerate(_charts(spec))
            ],
        }
    )


def _charts(spec: Spec) -> list[dict[str, Any]]:
    def scatter(key: str, kind: str) -> dict[str, Any]:
        axes = {"xaxis": {"key": key, "type": kind}, "yaxis": {"key": SCORE, "type": "METRIC"}}
        return {"type": "SCATTER", "runsCountToCompare": 100, **axes}

    def line(key: str) -> dict[str, Any]:
        axes = {"xAxisKey": "step", "scaleType": "linear", "xAxisScaleType": "linear", "lineSmoothness": 0}
        return {"type": "LINE", "metricKey": key, "runsCountToCompare": 10, "range": {}, **axes}

    scores = [scatter("embed_ms", "METRIC"), *(scatter(key, "PARAM") for key in spec.space), line(spec.metric)]
    return [*scores * spec.labelled, *[line("loss")] * (not spec.encoder)]
