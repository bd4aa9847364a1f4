"""Which code runs a sweep."""

import json
import platform
import shutil
import subprocess
from functools import cache
from importlib import metadata
from pathlib import Path

import graphter

_ROOT = Path(__file__).parents[2]


@cache
def versions() -> dict[str, str]:
    found = {"python": platform.python_version(), "graphter": graphter.__version__}
    return found | {name: metadata.version(name) for name in ("torch", "ray", "optuna")}


def commit() -> str | None:
    """Return the commit of this checkout, or the one that pip installed from. A job's upload has neither."""
    if (_ROOT / ".git").exists() and shutil.which("git"):
        describe = ["git", "-C", str(_ROOT), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        return subprocess.run(describe, capture_output=True, text=True, check=False).stdout.strip() or None
    for installed in metadata.distributions(name="graphter", path=[str(_ROOT)]):
        return json.loads(installed.read_text("direct_url.json") or "{}").get("vcs_info", {}).get("commit_id")
    return None
