"""Installed outside the checkout, the package runs its presets."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from sweeps.config.loading import preset_names
from tests.support.helpers import TINY, arguments

ROOT = Path(__file__).parents[2]

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive]


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_a_sweep_from_the_installed_package(tmp_path, way):
    def pip(*words):
        unguarded = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}  # it fetches setuptools
        subprocess.run([sys.executable, "-m", "pip", *words, "--quiet", "--no-deps"], env=unguarded, check=True)

    source, site = f"git+{ROOT.as_uri()}", tmp_path / "site"
    if way == "wheel":
        pip("wheel", source, "--wheel-dir", tmp_path)
        (source,) = tmp_path.glob("*.whl")
    pip("install", source, "--target", site)
    assert sorted(path.stem for path in site.glob("sweeps/config/presets/*")) == preset_names()
    assert list(site.glob("graphter-*.dist-info/licenses/LICENSE")) and not (site / "tests").exists()

    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT / "tests/support/guard"), str(site)])}
    where = [sys.executable, "-c", "import graphter, sweeps; print(graphter.__file__, sweeps.__file__)"]
    assert subprocess.check_output(where, cwd=tmp_path, env=environment, text=True).count(str(site)) == 2
    command = [site / "bin/graphter-sweep", "run", *arguments(TINY), "search.trials=2", "--json"]
    result = json.loads(subprocess.check_output(command, cwd=tmp_path, env=environment))
    assert result["best"]["model_uri"] == "models:/quickstart@best"
    assert "Leaderboard" in (tmp_path / "runs/quickstart/report.html").read_text()
    command = [site / "bin/graphter-sweep", "run", "auto", "data.limit=60", "search.time_budget=90s", "--json"]
    best = json.loads(subprocess.check_output(command, cwd=tmp_path, env=environment))["best"]
    assert best["predictor_uri"] == "models:/auto-predictor@best" and best["metrics"]["test/accuracy"] > 0.2
