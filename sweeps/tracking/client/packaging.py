"""An encoder or model file as an MLflow model that needs nothing but its own requirements."""

import ast
import json
import shutil
import sys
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


def save_pyfunc(file: Path, folder: Path) -> None:
    """Save a model file as an MLflow model in `folder`, with our code and that of the plug-ins which it runs."""
    encoder = load_encoder(file)
    example = np.random.default_rng(0).uniform(-0.5, 0.5, (1, max(16, encoder.config.model.k), 3)).round(3)
    example = np.pad(example, [(0, 0), (0, 0), (0, encoder.config.data.channels - 3)], constant_values=0.5)
    # A float signature refuses the other float type. `object` is MLflow's way to accept any array.
    clouds, params = Schema([TensorSpec(np.dtype(object), (-1,))]), None
    if file.name != MODEL_FILE:
        answers = Schema([TensorSpec(np.dtype(np.float32), (-1, 2 * encoder.channels))])
    elif (model := load_model(file)).parts is None:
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
    plugins = list(
        dict.fromkeys(plugins_in(encoder.config, OF_A_PROBE if file.name == MODEL_FILE else [ENCODERS]).values())
    )
    packages = {plugin.name.partition(".")[0] for plugin in plugins if not plugin.is_file} | {"graphter"}
    requirements = dict.fromkeys([*serving.REQUIREMENTS, *_distributions_imported_by(plugins, packages)])
    mlflow.pyfunc.save_model(
        str(folder),
        loader_module=serving.__name__,
        data_path=str(_with_plugins(file, plugins) if plugins else file),
        code_paths=[_code_of(package) for package in sorted(packages)],  # they need not be on PyPI
        signature=ModelSignature(clouds, answers, params),  # type: ignore[arg-type]
        input_example=example,
        # Without local labels such as +cpu, which no package index has.
        pip_requirements=[f"{name}=={metadata.version(name).partition('+')[0]}" for name in requirements],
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
