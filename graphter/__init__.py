"""GraphTER: self-supervised learning on point clouds (Gao, Hu and Qi, CVPR 2020).

Clouds are tensors (B, N, 3) and features (B, N, C). docs/python.md shows the functions at work.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphter.bench.compare import benchmark as benchmark
    from graphter.clouds.reading import read_cloud as read_cloud
    from graphter.config.tree import Config as Config
    from graphter.config.tree import load_config as load_config
    from graphter.data.api import data_info as data_info
    from graphter.data.api import prepare_data as prepare_data
    from graphter.errors import InputError as InputError
    from graphter.errors import RunError as RunError
    from graphter.inference.api import embed as embed
    from graphter.inference.api import evaluate as evaluate
    from graphter.inference.api import export as export
    from graphter.inference.api import predict as predict
    from graphter.inference.api import similar as similar
    from graphter.models.files import load_encoder as load_encoder
    from graphter.models.files import load_model as load_model
    from graphter.models.layers import EdgeConv as EdgeConv
    from graphter.plugins.loading import load_plugins as load_plugins
    from graphter.plugins.registry import register_encoder as register_encoder
    from graphter.plugins.registry import register_objective as register_objective
    from graphter.plugins.registry import register_probe as register_probe
    from graphter.plugins.registry import register_transform as register_transform
    from graphter.runs.pretraining import pretrain as pretrain
    from graphter.runs.probing import probe as probe
    from graphter.runtime.reporter import Reporter as Reporter
    from graphter.visualization.pictures import show_embeddings as show_embeddings
    from graphter.visualization.pictures import show_parts as show_parts
    from graphter.visualization.pictures import show_transforms as show_transforms

__version__ = "0.6.0"

# Imported on first use, so that `--help` and mistakes in settings do not wait for torch.
_MODULES = {
    "bench.compare": ("benchmark",),
    "clouds.reading": ("read_cloud",),
    "config.tree": ("Config", "load_config"),
    "data.api": ("data_info", "prepare_data"),
    "errors": ("InputError", "RunError"),
    "inference.api": ("embed", "evaluate", "export", "predict", "similar"),
    "models.files": ("load_encoder", "load_model"),
    "models.layers": ("EdgeConv",),
    "plugins.loading": ("load_plugins",),
    "plugins.registry": ("register_encoder", "register_objective", "register_probe", "register_transform"),
    "runs.pretraining": ("pretrain",),
    "runs.probing": ("probe",),
    "runtime.reporter": ("Reporter",),
    "visualization.pictures": ("show_embeddings", "show_parts", "show_transforms"),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'graphter' has no attribute {name!r}")
    return getattr(import_module(f"graphter.{_HOMES[name]}"), name)
