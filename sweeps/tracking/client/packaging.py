"""An encoder or model file as an MLflow model that needs nothing but its own requirements."""

import ast
import io
import json
import shutil
import sys
import zipfile
from functools import cache
from importlib import metadata
from pathlib import Path

import mlflow.pyfunc
import numpy as np
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema, TensorSpec

from graphter import serving
from graphter.config.members import OF_A_PROBE, plugins_in
from graphter.models.files import MODEL_FILE, load_encoder, load_model
from graphter.plugins.loading import Plugin
from graphter.plugins.registry import ENCODERS
from sweeps.tracking.client import graphter_loader


def save_pyfunc(file: Path, folder: Path) -> None:
    """Save a model file as an MLflow model in `folder`, with our code and that of the plug-ins which it runs."""
    model = load_model(file) if file.name == MODEL_FILE else None
    encoder = model.encoder if model else load_encoder(file)
    example = np.random.default_rng(0).uniform(-0.5, 0.5, (1, max(16, encoder.config.model.k), 3)).round(3)
    example = np.pad(example, [(0, 0), (0, 0), (0, encoder.config.data.channels - 3)], constant_values=0.5)
    # A float signature refuses the other float type. `object` is MLflow's way to accept any array.
    clouds, params = Schema([TensorSpec(np.dtype(object), (-1,))]), None
    if model is None:
        answers = Schema([TensorSpec(np.dtype(np.float32), (-1, 2 * encoder.channels))])
    elif model.parts is None:
        familiar = [ColSpec("boolean", "familiar")] if model.familiarity else []
        label = [ColSpec("string", "label"), ColSpec("double", "probability")]
        answers = Schema([*([ColSpec("double", "value")] if model.value_scale else label), *familiar])
    else:
        answers = Schema([TensorSpec(np.dtype(np.int64), (-1, -1))])
        params = ParamSchema([ParamSpec("category", "string", "")])
        example = (
            example,
            {"category": next(name for name, own in zip(model.classes, model.parts, strict=True) if own)},
        )  # type: ignore[assignment]
    plugins = list(dict.fromkeys(plugins_in(encoder.config, OF_A_PROBE if model else [ENCODERS]).values()))
    packages = {plugin.name.partition(".")[0] for plugin in plugins if not plugin.is_file}
    requirements = dict.fromkeys([*serving.REQUIREMENTS, *_distributions_imported_by(plugins, {*packages, "graphter"})])
    (archive := file.with_name(graphter_loader.ARCHIVE)).write_bytes(_own_code())
    mlflow.pyfunc.save_model(
        str(folder),
        loader_module=Path(graphter_loader.__file__).stem,
        data_path=str(_with_plugins(file, plugins) if plugins else file),
        code_paths=[graphter_loader.__file__, str(archive), *map(_code_of, sorted(packages))],  # none need be on PyPI
        signature=ModelSignature(clouds, answers, params),  # type: ignore[arg-type]
        input_example=example,
        pip_requirements=list(map(_pinned, requirements)),
    )


def _with_plugins(file: Path, plugins: list[Plugin]) -> Path:
    """Make the folder that `serving` loads: the model file, the plug-ins' files, and the list of what to import."""
    folder, names = file.with_name("with_plugins"), []
    folder.mkdir()
    shutil.copy(file, folder)
    for plugin in plugins:
        names.append(f"{plugin.digest}/{plugin.title}" if plugin.is_file else plugin.name)
        if plugin.is_file:
            (folder / plugin.digest).mkdir(exist_ok=True)
            (folder / names[-1]).write_bytes(plugin.source)
    (folder / serving.PLUGINS_FILE).write_text(json.dumps(names))
    return folder


@cache
def _own_code() -> bytes:
    """Return a zip of the package `graphter`, whose bytes depend only on its source."""
    root, content = Path(_code_of("graphter")), io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for path in sorted(path for path in root.rglob("*") if path.suffix in (".py", ".html")):
            archive.writestr(
                zipfile.ZipInfo(str(path.relative_to(root.parent))), path.read_bytes(), zipfile.ZIP_DEFLATED
            )
    return content.getvalue()


@cache
def _pinned(requirement: str) -> str:
    """Leave out a local label such as +cpu, which no package index has."""
    return f"{requirement}=={metadata.version(requirement).partition('+')[0]}"


def _code_of(package: str) -> str:
    module = sys.modules[package]
    return str(next(iter(getattr(module, "__path__", [module.__file__]))))


def _distributions_imported_by(plugins: list[Plugin], bundled: set[str]) -> list[str]:
    imported = set()
    for node in (node for plugin in plugins for node in ast.walk(ast.parse(plugin.source))):
        if isinstance(node, ast.Import):
            imported |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            imported.add(str(node.module).partition(".")[0])
    owners = metadata.packages_distributions() if imported else {}
    return sorted({name.lower() for module in imported - bundled for name in owners.get(module, [])})
