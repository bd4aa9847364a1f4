"""A sweep's report: one page that needs no network, and a table of its trials."""

from dataclasses import dataclass, replace
from pathlib import Path

from graphter.io.spreadsheets import as_csv
from graphter.io.storage import Location, write_atomically
from graphter.visualization import plots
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


def write_report(sweep: Sweep, folder: Location, pdf_folder: Path | None = None, active: bool | None = None) -> Report:
    """Write the report into `folder`. `active` overrides whether the page says that the sweep is still running."""
    result = summarise(sweep) if active is None else replace(summarise(sweep), active=active)
    figures, rows = figures_of(sweep, result), result.rows()
    html, table = (folder / name for name in REPORT_FILES)
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(html, page(result, figures))
    write_atomically(
        table, as_csv([list(rows[0]) if rows else ["rank", "trial"], *(row.values() for row in rows)], missing="")
    )
    pdfs = {pdf_folder / f"{figure.name}.pdf": figure for figure in figures} if pdf_folder else {}
    for path, figure in pdfs.items():
        plots.save(figure.drawing, path)
    return Report(sweep.spec.name, html, table, list(pdfs))
