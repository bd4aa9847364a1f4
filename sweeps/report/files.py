"""A sweep's report: one page that needs no network, and a table of its trials."""

from pathlib import Path
from typing import Any

from graphter.io.spreadsheets import as_csv
from graphter.io.storage import Location, write_atomically
from graphter.visualization import plots
from sweeps.records import REPORT_FILES, Sweep
from sweeps.report.figures import figures_of
from sweeps.report.page import page
from sweeps.report.terminal import summarise


def write_report(
    sweep: Sweep, folder: Location, pdf_folder: Path | None = None, active: bool | None = None
) -> dict[str, Any]:
    """`active` overrides whether the page says that the sweep is still running."""
    summary = summarise(sweep) | ({} if active is None else {"active": active})
    figures = figures_of(sweep, summary)
    html, table = (folder / name for name in REPORT_FILES)
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(html, page(summary, figures))
    write_atomically(table, _table(summary))
    pdfs = {pdf_folder / f"{figure.name}.pdf": figure for figure in figures} if pdf_folder else {}
    for path, figure in pdfs.items():
        plots.save(figure.drawing, path)
    return {"name": sweep.spec.name, "report": html, "csv": table, "figures": list(pdfs)}


def _table(summary: dict[str, Any]) -> str:
    trials = {trial["number"]: trial for trial in summary["trials"]}
    rows = [
        {"rank": rank, "trial": number, "state": trials[number]["state"], "epochs": trials[number]["epochs"]}
        | trials[number]["params"]
        | trials[number]["metrics"]
        | {"error": trials[number]["error"] or ""}
        for rank, number in enumerate(summary["ranking"], 1)
    ]
    columns = sorted(
        dict.fromkeys(["rank", "trial", *(key for row in rows for key in row)]), key=lambda key: key == "error"
    )
    return as_csv([columns, *([row.get(key, "") for key in columns] for row in rows)])
