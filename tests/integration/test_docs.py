"""The manual's commands and examples run, at a small size, and its tables and links fit the code."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import typer.main
import yaml
from typer.testing import CliRunner

from graphter.cli.main import app
from graphter.config import settings
from graphter.config.reference import reference_of
from graphter.config.tree import Config
from sweeps.cli.main import app as sweeps_app
from sweeps.config.loading import load_spec, preset_names
from sweeps.config.manual import keys_page
from sweeps.config.sections import SweepSections
from tests.support.helpers import TINY, arguments, finish, start, write_hdf5_set
from tests.support.plugins import SPEC, write_examples
from tests.support.shapes import mesh, write_meshes
from tests.unit.graphter.test_cli import invoke

ROOT = Path(__file__).parents[2]
TUTORIALS = [ROOT / f"docs/tutorials/{name}.md" for name in ("first-sweep", "own-data", "cluster")]
TRAINING = ROOT / "docs/training.md"  # later pages use its runs
PAGES = {path.name: path for path in [ROOT / "README.md", *TUTORIALS, TRAINING, *sorted(ROOT.glob("docs/*.md"))]}
SMALL = arguments({key: value for key, value in TINY.items() if key != "model.k"})
ALL_POINTS = "probe.points=32"  # of the small stand-in for ModelNet40
PROGRAMS = {"graphter": app, "graphter-sweep": sweeps_app}


def blocks(language):
    return [block for page in PAGES.values() for block in re.findall(rf"(?s)```{language}\n(.*?)```", page.read_text())]


def spec_named(name):
    return next(block for block in blocks("yaml") if block.startswith(f"name: {name}"))


def command_lines():
    lines = (line for block in blocks("sh") for line in block.replace("\\\n", " ").splitlines())
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def examples(program):
    """Without the benchmarks, and what needs S3 or serves until Ctrl-C. Other tests cover those."""
    own = (words[1:] for words in command_lines() if words[0] == program)
    return [words for words in own if not re.search(r"s3://|^ui|^bench", " ".join(words))]


@pytest.fixture
def desk(tmp_path, monkeypatch):
    """The files that the manual speaks of."""
    monkeypatch.chdir(tmp_path)
    write_meshes(tmp_path / "labelled", each=8)
    write_meshes(tmp_path / "unlabelled", "{kind}_{number}.{suffix}", each=2, seed=1)
    write_hdf5_set(tmp_path / "modelnet40")
    mesh("cone", np.random.default_rng(2)).export(tmp_path / "new_part.stl")
    write_examples(tmp_path)
    (tmp_path / "my.yaml").write_text("seed: 1")
    (tmp_path / "mine.yaml").write_text(spec_named("my-search"))


def run_local_examples():
    for words in examples("graphter"):
        larger = [ALL_POINTS] * any(word.startswith("probe.points=") for word in words)
        invoke(*words, *(SMALL if words[0] == "pretrain" or "random" in words else []), *larger)


def test_local_commands_and_python_examples(desk):
    run_local_examples()
    runnable = [block for block in blocks("python") if not re.search("mlflow|head=|import sweeps|register_", block)]
    for block in runnable:
        exec(block, {})
    assert len(runnable) >= 2 and Path("features.npz").exists() and Path("runs/python-probe/model.pt").exists()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_sweep_commands_and_the_mlflow_example(desk):
    run_local_examples()
    for words in examples("graphter-sweep"):
        trials = [] if "study-search" in words else ["search.trials=5"]  # its replay needs the whole grid
        finals = [f"survivor.{ALL_POINTS}", "survivor.epochs=3"] * ("modelnet40-cpu" in words)
        trials = [ALL_POINTS] if "modelnet40-fast" in words else trials
        trials = ["survivor.epochs=3"] if "auto" in words else trials
        sized = [*SMALL, "model.width=0.25", *trials, *finals] if words[0] in ("run", "plan") else []
        finish(start("sweeps", *words, *sized, *["--times=2"] * (words[0] == "replay")))
    (example,) = (block for block in blocks("python") if "mlflow" in block)
    subprocess.run([sys.executable, "-c", f"{example}\nassert embeddings.shape == (8, 512)"], check=True)
    (example,) = (block for block in blocks("python") if "import sweeps" in block)
    subprocess.run([sys.executable, "-c", f"{example}\nassert len(result.trials) == 2"], check=True)
    (torchrun,) = (words for words in command_lines() if words[0] == "torchrun")
    local = [
        word.replace("FOLDER", "modelnet40").replace("--standalone", "--master-addr=127.0.0.1") for word in torchrun
    ]
    finish(start("torch.distributed.run", *local[1:], *SMALL, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}))


def test_every_command_is_in_the_manual_and_every_option_there_exists():
    def commands(group, above):
        for name, command in group.commands.items():
            yield from (
                commands(command, (*above, name)) if hasattr(command, "commands") else [((*above, name), command)]
            )

    known = {
        names: command
        for program, own in PROGRAMS.items()
        for names, command in commands(typer.main.get_command(own), (program,))
    }
    quoted = [line.split() for page in PAGES.values() for line in re.findall(r"`(graphter[^`]*)`", page.read_text())]
    mentioned = set()
    for words in [*command_lines(), *quoted]:
        for names, command in known.items():
            if len(words) >= len(names) and all(
                name in word.split("|") for name, word in zip(names, words, strict=False)
            ):
                mentioned.add(names)
                options = {option for parameter in command.params for option in parameter.opts}
                assert set(re.findall(r"--[a-z-]+", " ".join(words))) <= options, words
    assert mentioned == known.keys()


def test_the_page_of_keys_is_current_and_help_has_them_too():
    assert PAGES["keys.md"].read_text() == keys_page() + "\n", "Run `make docs`."
    every = {*settings.keys(Config), *settings.keys(SweepSections)} - {"search.conditions"}
    assert set(re.findall(r"(?m)^\| `([a-z_.]+)` \|", keys_page())) == every
    shown = CliRunner().invoke(sweeps_app, ["run", "--help"]).stdout
    assert set(re.findall(r"(?m)^  ([a-z_.]+)\s", shown.partition("Keys:")[2])) == every
    of_probes = " ".join(invoke("probe", "--help").stdout.split())
    assert "model.k The number of neighbours of each point" in of_probes and "transform.kind" not in of_probes


def test_a_default_in_words_starts_with_the_real_one():
    defaults = settings.flat(Config().model_dump())
    with_one = [key for key in reference_of(Config) if defaults.get(key.name) is not None]
    assert len(with_one) > 20
    for name, _, words in with_one:
        stated, default = words.partition(";")[0].strip("`"), defaults[name]
        assert float(stated) == default if type(default) in (int, float) else stated == settings.spelled(default), name


def test_the_manual_has_every_preset_and_its_specs_load(tmp_path):
    manual = "".join(page.read_text() for page in PAGES.values())
    assert all(f"`{name}`" in manual for name in preset_names())
    spec = spec_named("shapes")
    for fragment in set(blocks("yaml")) - {SPEC, spec_named("my-search")}:
        tree = settings.merged(yaml.safe_load(spec), yaml.safe_load(fragment))
        (tmp_path / "spec.yaml").write_text(yaml.safe_dump(tree))
        assert load_spec(str(tmp_path / "spec.yaml"), {}).trial_limit == 64


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", PAGES[name].read_text()):
        target = PAGES[name].parent / file if file else PAGES[name]
        assert target.exists(), file
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], file
