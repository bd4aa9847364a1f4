"""The report and MLflow's UI, in a real Chromium."""

import csv
import json
import re
import shutil
from pathlib import Path

import mlflow
import numpy as np
import pytest
from playwright.sync_api import expect

from graphter.io.history import read_history
from sweeps.records import Sweep
from sweeps.report.figures import at_common_epoch
from sweeps.report.files import write_report
from tests.support.browser import assert_cheap_is, register_as_cheap, row, tab
from tests.support.helpers import finish, free_port, run_json, start, wait_until
from tests.support.sweeps import FIVE_DIMENSIONS, begin, make_spec, run_here, summary_of, trial

pytestmark = pytest.mark.slow


@pytest.fixture
def page():
    with tab() as opened:
        yield opened


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    finals = ["finalists.top=2", "finalists.seeds=2"]
    spec = make_spec(folder, FIVE_DIMENSIONS, finals, trials=9, grace_steps=0, pruner="none")
    return run_here(spec, folder / "tiny")


def column(page, number, table=".board"):
    return page.locator(f"{table} tbody td:nth-child({number})").all_inner_texts()


def test_the_report(sweep, page, tmp_path):
    result = run_json(
        "sweeps", "report", "--storage", sweep.path.parent, "--out", tmp_path, "--figures", tmp_path / "pdf"
    )
    drawn = {file.stem for file in (tmp_path / "pdf").iterdir()}
    assert drawn - {"importances"} == {"costs", "confusion", "effects", "curves", "finalists"}
    assert all(file.read_bytes().startswith(b"%PDF") for file in (tmp_path / "pdf").iterdir())
    page.goto(f"file://{result['report']}")
    summary = summary_of(sweep)
    expect(page.locator("dl")).to_contain_text(
        re.compile(f"Winnertrial {summary['best']['number']} .*Runner-up.*Untrained")
    )
    assert column(page, 2) == list(map(str, summary["ranking"]))
    page.get_by_role("button", name="trial").click()
    assert column(page, 2) == list("876543210")
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * len(drawn)
    sizes, recalls = ([float(text.strip("%")) for text in column(page, at, ".classes")] for at in (2, 4))
    first_seed = read_history(Path(summary["best"]["model"]).parent)[-1]["val/accuracy"]
    assert np.average(recalls, weights=sizes) == pytest.approx(100 * first_seed, abs=0.1)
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


def test_the_reports_lines_load_the_winner_after_its_storage_is_renamed(sweep, page, tmp_path):
    write_report(Sweep.open(copy := shutil.copytree(sweep.path, tmp_path / "old/tiny")), copy)
    page.goto(((tmp_path / "old").rename(tmp_path / "new é") / "tiny/report.html").as_uri())
    exec(page.locator("pre").first.inner_text(), names := {})
    assert names["model"].config.seed == names["encoder"].config.seed == 1000 and not page.errors


def test_a_colleague_finds_the_winner_and_registers_another_in_mlflow(sweep, page):
    storage, ranking = sweep.path.parent, summary_of(sweep)["ranking"]
    (storage / "damaged").mkdir()
    (storage / "damaged/sweep.json").write_text("{")
    server = start("sweeps", "ui", "--storage", storage, "--port", free_port(), "--json")
    try:
        page.goto(url := json.loads(server.stdout.readline())["url"])
        for place, number in enumerate(ranking):
            expect(row(page, place).first).to_contain_text(f"trial {number}:")
        expect(page.get_by_text(re.compile(f"Trial {ranking[0]} is the best.*untrained encoder"))).to_be_visible()
        page.goto(row(page, 0).locator('a[href*="#/models/tiny"]').first.evaluate("link => link.href"))
        expect(page.locator("body")).to_contain_text(re.compile("Version 1.*best.*load_model.*Winner:", re.S))
        page.goto(url + "&compareRunsMode=CHART")
        expect(page.locator(".js-plotly-plot").first.locator(".point").first).to_be_visible()
        page.goto(url)
        register_as_cheap(page, 4, ranking[4])
        assert_cheap_is(sweep.path / f"trials/{ranking[4]:04d}", summary_of(sweep)["best"]["tracking_uri"])
        described = lambda: mlflow.MlflowClient().get_registered_model("mine").description or ""  # noqa: E731
        wait_until(lambda: "load_model('models:/mine@cheap')" in described(), server)
    finally:
        server.terminate()
        shutil.rmtree(storage / "damaged")
    assert "Sweep damaged is left out" in finish(server)[1]
