"""The report's HTML. Jinja escapes every value."""

import base64
import io
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from matplotlib.figure import Figure

from graphter.config.settings import spelled
from graphter.io.storage import Location
from sweeps.analysis.findings import (
    COMPARISON_COLUMNS,
    COMPARISON_NOTE,
    as_text,
    comparison_cells,
    findings,
    time_account,
    with_interval,
)
from sweeps.analysis.results import SweepResult
from sweeps.config.space import short_names
from sweeps.report.figures import Plot
from sweeps.report.terminal import shown_state


def page(result: SweepResult, plots: list[Plot], folder: Location) -> str:
    """Return the page that is to be saved in `folder`."""
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined
    )
    environment.filters |= {"spelled": spelled, "with_interval": with_interval, "as_image": _as_image}
    environment.filters |= {
        "as_text": lambda value: as_text(result.metric, value),
        "literal": lambda text: repr(str(text)),
    }
    return environment.get_template("page.html").render(
        **vars(result),
        findings=findings(result),
        ranked=[(trial, shown_state(trial, result)) for trial in result.ranked],
        keys=short_names(result.spec.space),
        plots=plots,
        final_scores=result.final_scores,
        travels=isinstance(folder, Path) and folder == result.folder,
        account=time_account(result.time) if result.time.stages else [],
        compared={
            "columns": COMPARISON_COLUMNS,
            "note": COMPARISON_NOTE,
            "rows": list(map(comparison_cells, result.comparisons)),
        },
    )


def _as_image(drawing: Figure) -> str:
    drawn = io.BytesIO()
    drawing.savefig(drawn, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(drawn.getvalue()).decode()}"
