"""The paper's layers on a static graph."""

from torch import Tensor

from graphter.models.encoders.dgcnn import Dgcnn
from graphter.plugins.registry import register_encoder


@register_encoder("static")
class StaticDgcnn(Dgcnn):
    """DGCNN in which every layer takes the neighbours in space, so that they are searched for once."""

    def forward(self, points: Tensor, neighbours: Tensor | None = None) -> Tensor:
        return super().forward(points, self.in_space(points) if neighbours is None else neighbours)
