"""The report's HTML. Jinja escapes every value."""

import base64
import io
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from graphter.config.settings import spelled
from sweeps.analysis.findings import (
    COMPARISON_COLUMNS,
    COMPARISON_NOTE,
    comparison_cells,
    findings,
    time_account,
    with_interval,
)
from sweeps.analysis.results import SweepResult
from sweeps.config.space import short_names
from sweeps.report.figures import Plot
from sweeps.report.terminal import shown_state


def page(result: SweepResult, plots: list[Plot]) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined
    )
    environment.filters |= {"spelled": spelled, "with_interval": with_interval, "as_image": _as_image}
    return environment.get_template("page.html").render(
        **vars(result),
        findings=findings(result),
        ranked=[(trial, shown_state(trial, result)) for trial in result.ranked],
        keys=short_names(result.spec.space),
        plots=plots,
        account=time_account(result.time) if result.time.stages else [],
        compared={
            "columns": COMPARISON_COLUMNS,
            "note": COMPARISON_NOTE,
            "rows": list(map(comparison_cells, result.comparisons)),
        },
    )


def _as_image(plot: Plot) -> str:
    drawn = io.BytesIO()
    plot.drawing.savefig(drawn, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(drawn.getvalue()).decode()}"
