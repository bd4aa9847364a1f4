"""GraphTER: self-supervised learning on point clouds (Gao, Hu and Qi, CVPR 2020).

Clouds are (B, N, 3) and features (B, N, C).
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphter.clouds.reading import read_cloud
    from graphter.config.tree import Config, load_config
    from graphter.errors import InputError, RunError
    from graphter.models.files import load_encoder, load_model
    from graphter.models.layers import EdgeConv
    from graphter.runs.pretraining import pretrain
    from graphter.runs.probing import probe
    from graphter.runtime.reporter import Reporter

__version__ = "0.6.0.dev0"

# Imported on first use, so that `--help` and mistakes in settings do not wait for torch.
_HOMES = {
    "Config": "config.tree",
    "EdgeConv": "models.layers",
    "InputError": "errors",
    "Reporter": "runtime.reporter",
    "RunError": "errors",
    "load_config": "config.tree",
    "load_encoder": "models.files",
    "load_model": "models.files",
    "pretrain": "runs.pretraining",
    "probe": "runs.probing",
    "read_cloud": "clouds.reading",
}
__all__ = [
    "Config",
    "EdgeConv",
    "InputError",
    "Reporter",
    "RunError",
    "load_config",
    "load_encoder",
    "load_model",
    "pretrain",
    "probe",
    "read_cloud",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'graphter' has no attribute {name!r}")
    return getattr(import_module(f"graphter.{_HOMES[name]}"), name)
