"""A real Chromium, and the steps that a person takes in MLflow's UI."""

import re
from contextlib import contextmanager

import mlflow
import numpy as np
from playwright.sync_api import expect, sync_playwright

import graphter
from tests.cluster.services import program


@contextmanager
def tab(**options):
    """It notes every error, and lets no request leave loopback."""
    with sync_playwright() as playwright:
        offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=offline)
        page = browser.new_page(viewport={"width": 1900, "height": 1000}, **options)
        page.errors, page.requested = [], []
        page.on("console", lambda message: page.errors.append(message.text) if message.type == "error" else None)
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        page.on("request", lambda request: page.requested.append(request.url))
        expect.set_options(timeout=60_000)
        yield page
        browser.close()


def row(page, place):
    return page.locator(f'.ag-row[row-index="{place}"]')


def register_as_cheap(page, place, trial):
    """From the table of runs, register that row's encoder as `mine`, and give it the alias `cheap`."""
    row(page, place).get_by_role("link", name=re.compile(f"^trial {trial}:")).click()
    expect(page.locator("body")).to_contain_text(re.compile(f"graphter-sweep promote .*{trial:04d}"))
    page.get_by_role("link", name=f"trial-{trial}-encoder").first.click()
    expect(page.locator("body")).to_contain_text("mlflow.pyfunc.load_model('models:/m-")
    page.get_by_role("button", name="Register model").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_role("combobox").click()
    page.get_by_text("Create New Model", exact=True).click()
    dialog.get_by_placeholder("Input a model name").fill("mine")
    dialog.get_by_role("button", name="Register").click()
    expect(dialog).to_be_hidden()
    page.goto(page.url.partition("#")[0] + "#/models/mine/versions/1")
    page.get_by_role("button", name="Add", exact=True).first.click()
    dialog.get_by_role("combobox").fill("cheap")
    page.keyboard.press("Enter")
    dialog.get_by_role("heading").click()
    dialog.get_by_role("button", name="Save aliases").click()
    expect(dialog).to_be_hidden()


def assert_cheap_is(encoder, tracking_uri):
    mlflow.set_tracking_uri(tracking_uri)
    clouds = np.random.default_rng(0).normal(size=(2, 24, 3))
    found = mlflow.pyfunc.load_model("models:/mine@cheap").predict(clouds)
    np.testing.assert_allclose(found, graphter.embed(graphter.load_encoder(encoder), clouds).features, atol=1e-6)
