"""A sweep's report: one page that needs no network, and a table of its trials."""

from dataclasses import dataclass
from pathlib import Path

from graphter.io.spreadsheets import as_csv
from graphter.io.storage import Location, write_atomically
from graphter.visualization import plots
from sweeps.analysis.results import SweepResult
from sweeps.analysis.summary import summarise
from sweeps.records import REPORT_FILES, Sweep
from sweeps.report.figures import figures_of
from sweeps.report.page import page


@dataclass(frozen=True)
class Report:
    """The files of a report."""

    name: str
    report: Location
    csv: Location
    figures: list[Path]


def write_report(
    sweep: Sweep, folder: Location, pdf_folder: Path | None = None, result: SweepResult | None = None
) -> Report:
    """Write the report into `folder`. It shows `result`, or else the sweep as its records tell it."""
    result = result or summarise(sweep)
    figures, rows = figures_of(sweep, result), result.rows()
    html, table = (folder / name for name in REPORT_FILES)
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(html, page(result, figures, folder))
    write_atomically(
        table, as_csv([list(rows[0]) if rows else ["rank", "trial"], *(row.values() for row in rows)], missing="")
    )
    pdfs = (
        {pdf_folder / f"{figure.name}.pdf": figure.drawing for figure in figures if figure.drawing}
        if pdf_folder
        else {}
    )
    for path, drawing in pdfs.items():
        plots.save(drawing, path)
    return Report(sweep.spec.name, html, table, list(pdfs))
