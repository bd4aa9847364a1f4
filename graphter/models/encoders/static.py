"""The paper's layers on a static graph."""

from typing import cast

from torch import Tensor

from graphter.models.encoders.dgcnn import Dgcnn
from graphter.ops import functions
from graphter.plugins.registry import register_encoder


@register_encoder("static")
class StaticDgcnn(Dgcnn):
    """DGCNN in which every layer takes the neighbours in space, so that they are searched for once."""

    def forward(self, points: Tensor, neighbours: Tensor | None = None) -> Tensor:
        return super().forward(
            points, functions.knn(points, cast(int, self[0].k)) if neighbours is None else neighbours
        )
