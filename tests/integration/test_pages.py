"""The report and MLflow's UI, in a real Chromium."""

import csv
import json
import re

import pytest
from playwright.sync_api import expect, sync_playwright

from sweeps.report.figures import at_common_epoch
from sweeps.report.files import write_report
from tests.cluster.services import program
from tests.support.helpers import finish, free_port, run_json, start
from tests.support.sweeps import FIVE_DIMENSIONS, begin, make_spec, run_here, summary_of, trial

pytestmark = pytest.mark.slow


@pytest.fixture
def page():
    """It notes every error, and lets no request leave loopback."""
    with sync_playwright() as playwright:
        offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=offline)
        tab = browser.new_page(viewport={"width": 1600, "height": 1000})
        tab.errors, tab.requested = [], []
        tab.on("console", lambda message: tab.errors.append(message.text) if message.type == "error" else None)
        tab.on("pageerror", lambda error: tab.errors.append(str(error)))
        tab.on("request", lambda request: tab.requested.append(request.url))
        expect.set_options(timeout=60_000)
        yield tab
        browser.close()


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    finals = ["finalists.top=2", "finalists.seeds=2"]
    spec = make_spec(folder, FIVE_DIMENSIONS, finals, trials=9, grace_steps=0, pruner="asha")
    return run_here(spec, folder / "tiny")


def column(page, number):
    return page.locator(f"tbody td:nth-child({number})").all_inner_texts()


def test_the_report(sweep, page, tmp_path):
    result = run_json(
        "sweeps", "report", "--storage", sweep.path.parent, "--out", tmp_path, "--figures", tmp_path / "pdf"
    )
    assert {file.stem for file in (tmp_path / "pdf").iterdir()} == {"effects", "importances", "curves", "finalists"}
    assert all(file.read_bytes().startswith(b"%PDF") for file in (tmp_path / "pdf").iterdir())
    page.goto(f"file://{result['report']}")
    summary = summary_of(sweep)
    expect(page.locator("dl")).to_contain_text(
        re.compile(f"Winnertrial {summary['best']['number']} .*Runner-up.*Untrained")
    )
    assert column(page, 2) == list(map(str, summary["ranking"]))
    page.get_by_role("button", name="trial").click()
    assert column(page, 2) == list("876543210")
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 4
    assert not page.errors and [url for url in page.requested if not url.startswith("data:")] == [page.url]


def test_a_report_of_no_trial_or_one_keeps_text_as_text(page, tmp_path):
    sweep, hostile = begin(tmp_path, make_spec(tmp_path, {"model.k": [3, 4]})), "=1+1 <b>x</b> it's"
    failed = trial(0, [], "running", {"model.k": 3}).finished("failed", hostile)
    for added, expected in [
        (None, "no trial is complete"),
        (failed, hostile),
        (trial(1, [0.5, 0.6], params={"model.k": 4}), "60.00%"),
    ]:
        if added:
            sweep.write(added)
        page.goto(f"file://{write_report(sweep, tmp_path).report}")
        expect(page.locator("body")).to_contain_text(expected)
        assert not page.errors and not page.locator("b").count()
    with (tmp_path / "trials.csv").open() as table:
        assert [(row["val/accuracy"], row["error"]) for row in csv.DictReader(table)] == [
            ("0.6", ""),
            ("", f"'{hostile}"),
        ]


def test_effects_are_compared_where_pruning_has_selected_nothing():
    trials = [trial(0, [0.2], "pruned"), trial(1, [0.4, 0.9])]
    assert at_common_epoch(trials, "val/accuracy") == (1, [({}, 0.2), ({}, 0.4)])


def test_a_colleague_finds_the_winner_in_mlflow(sweep, page):
    server = start("sweeps", "ui", "--storage", sweep.path.parent, "--port", free_port(), "--json")
    try:
        page.goto(json.loads(server.stdout.readline())["url"])
        winner = f"finalist {summary_of(sweep)['best']['number']}, seed 1000"
        first_row = page.locator('.ag-row[row-index="0"]')
        expect(first_row.first).to_contain_text(winner)
        heading = page.locator(".ag-header-cell").get_by_text("score", exact=True)
        for order in ("true", "false"):
            heading.click()
            page.wait_for_url(re.compile(f"orderByAsc={order}"))
        expect(first_row.first).to_contain_text(winner)
        first_row.get_by_role("link", name=re.compile(winner)).click()
        page.locator('a[href*="#/models/tiny"]').first.click()
        expect(page.locator("body")).to_contain_text(re.compile("Version 1.*best.*Winner:", re.S))
    finally:
        server.terminate()
    finish(server)
