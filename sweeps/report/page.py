"""The report's HTML. Jinja escapes every value."""

import base64
import io
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from graphter.config.settings import spelled
from sweeps.analysis.findings import COMPARISON_COLUMNS, COMPARISON_NOTE, comparison_cells, with_interval
from sweeps.report.figures import Plot
from sweeps.report.terminal import findings, shown_state


def page(summary: dict[str, Any], plots: list[Plot]) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined
    )
    environment.filters |= {"spelled": spelled, "with_interval": with_interval, "as_image": _as_image}
    trials = {trial["number"]: trial | {"state": shown_state(trial, summary)} for trial in summary["trials"]}
    ranked = [trials[number] for number in summary["ranking"]]
    return environment.get_template("page.html").render(
        **summary,
        findings=findings(summary),
        ranked=ranked,
        keys=list(ranked[0]["params"]) if ranked else [],
        plots=plots,
        compared={
            "columns": COMPARISON_COLUMNS,
            "note": COMPARISON_NOTE,
            "rows": list(map(comparison_cells, summary["comparisons"])),
        },
    )


def _as_image(plot: Plot) -> str:
    drawn = io.BytesIO()
    plot.drawing.savefig(drawn, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(drawn.getvalue()).decode()}"
