"""Rules on imports that import-linter cannot state."""

import re
import subprocess
import sys
from pathlib import Path

import sweeps


def test_only_one_module_uses_rays_private_names():
    private = re.compile(r"\bray\.(?:\w+\.)*(?:_\w|core\.|experimental\.)|from ray\S* import .*\b_")
    users = [path.name for path in Path(sweeps.__file__).parent.rglob("*.py") if private.search(path.read_text())]
    assert users == ["ray_internals.py"]


def test_the_commands_start_without_the_large_libraries():
    script = "import sys, graphter.cli.main, sweeps.cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "sweeps.api" in loaded and not {"torch", "ray", "mlflow", "optuna", "scipy", "pandas"} & set(loaded)
