"""Views of a cloud: the same shape, seen a little differently each time. `pretrain.views` says how."""

import math

import torch
from torch import Tensor

from graphter.clouds.farthest import farthest
from graphter.clouds.preprocessing import Up
from graphter.config.tree import Config
from graphter.runtime.randomness import BatchNoise
from graphter.transforms.attributes import with_attributes
from graphter.transforms.augmentation import turned_upright

_CANDIDATES = 3  # for each point of a farthest-point sample


def draw_view(clouds: Tensor, settings: Config, up: Up, noise: BatchNoise) -> Tensor:
    """Return a random view of each cloud (B, M, channels): `data.points` points, with the same centre and radius."""
    config, points = settings.pretrain.views, min(settings.data.points, clouds.shape[1])
    clouds = clouds if config.resample else clouds[:, :points]
    drawn = min(clouds.shape[1], points * (_CANDIDATES if settings.data.resample == "farthest" else 1))
    view = _sample(clouds, drawn, config.crop, noise) if config.crop or clouds.shape[1] > points else clouds
    sample = _spread_out(view, points) if drawn > points else view
    view, stretch, angles = sample[..., :3], None, None
    if config.stretch:
        view = view * (stretch := (config.stretch * _signed(noise, clouds, 1, 3)).exp())
    if config.crop or config.stretch:
        whole = clouds[:, :points, :3]
        centre, view = whole.mean(1, keepdim=True), view - view.mean(1, keepdim=True)
        view = centre + view * (_radius(whole - centre) / _radius(view))
    if config.turn:
        view = turned_upright(view, angles := (4 * noise.uniform(1).to(clouds)).floor() * (math.pi / 2), up)

    def turn(normals: Tensor) -> Tensor:
        normals = normals if stretch is None else normals / stretch
        return normals if angles is None else turned_upright(normals, angles, up)

    return with_attributes(
        view + config.jitter * _signed(noise, clouds, points, 3), sample, settings.data.features, turn
    )


def _sample(clouds: Tensor, points: int, crop: float, noise: BatchNoise) -> Tensor:
    """Choose points from one side of a random plane. Where too few lie there, some are taken twice."""
    priority, places = noise.uniform(clouds.shape[1]), torch.arange(points, device=clouds.device)[None]
    if crop:
        direction = _signed(noise, clouds, 1, 3).clamp(-0.999, 0.999).erfinv()  # normal, so alike in all directions
        heights = (clouds[..., :3] * direction).sum(2)
        # The first points are a fair sample of the cloud, and quicker to sort.
        rank = ((1 - crop * noise.uniform(1)) * (points - 1)).round().long()
        is_cut = heights > heights[:, :points].sort().values.gather(1, rank)
        priority, places = priority + is_cut, places % (~is_cut).sum(1, keepdim=True)
    chosen = priority.topk(points, largest=False).indices.take_along_dim(places, 1)
    return clouds.take_along_dim(chosen[..., None], 1)


def _spread_out(clouds: Tensor, points: int) -> Tensor:
    """Take a farthest-point sample of each cloud. A GPU takes those of the whole batch at once."""
    if clouds.is_cpu and len(clouds):
        return torch.stack([cloud[torch.from_numpy(farthest(cloud[:, :3].numpy(), points))] for cloud in clouds])
    return spread_out_together(clouds, points)


def spread_out_together(clouds: Tensor, points: int) -> Tensor:
    axes, chosen = clouds[..., :3].mT.contiguous(), [clouds.new_zeros(len(clouds), 1, 1, dtype=torch.int64)]
    distances = torch.full_like(axes[:, :1], torch.inf)
    while len(chosen) < points:
        from_last = (axes - axes.gather(2, chosen[-1].expand(-1, 3, 1))).square_().sum(1, keepdim=True)
        distances = distances.minimum(from_last).scatter_(2, chosen[-1], -1)
        chosen.append(distances.argmax(2, keepdim=True))
    return clouds.take_along_dim(torch.cat(chosen, 1), 1)


def _signed(noise: BatchNoise, like: Tensor, *shape: int) -> Tensor:
    return 2 * noise.uniform(*shape).to(like) - 1


def _radius(centred: Tensor) -> Tensor:
    return centred.norm(dim=2, keepdim=True).amax(1, keepdim=True).clamp(min=1e-12)
