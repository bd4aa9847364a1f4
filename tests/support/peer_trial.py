"""GraphTER as a user would write it on PyTorch Geometric and scikit-learn, for tests/support/peer_search.py.

It has our network, decoder, targets, optimiser and probe, so that the comparison is of the tools and not of recipes.
PyTorch Geometric's own kNN is a separate compiled package, so the graph comes from torch's `cdist` and `topk`.
"""

import pickle
import tempfile
import time
from pathlib import Path

import torch
from ray import tune
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

from graphter.bench.peer import torch_geometric
from graphter.plugins.registry import TRANSFORMS

MLP, EdgeConv = torch_geometric.nn.MLP, torch_geometric.nn.EdgeConv
SIZES = {"translation": (3, 0.2), "rotation": (3, 0.0873), "shear": (6, 0.2)}  # parameters, and their range


def mlp(*channels, plain_last=False):
    return MLP(list(channels), act="leaky_relu", act_kwargs={"negative_slope": 0.2}, plain_last=plain_last)


class Encoder(nn.Module):
    def __init__(self, width, k):
        super().__init__()
        sizes = [round(width * size) for size in (64, 64, 128, 256, 512)]
        self.k, self.channels = k, sum(sizes)
        self.layers = nn.ModuleList(EdgeConv(mlp(2 * a, b), "max") for a, b in zip([3, *sizes], sizes, strict=False))

    def forward(self, features):
        rows, found = torch.arange(features.shape[:2].numel()).view(*features.shape[:2], 1), []
        for layer in self.layers:
            with torch.no_grad():
                nearest = torch.cdist(features, features).topk(self.k, largest=False).indices + rows[:, :1]
            graph = torch.stack([nearest, rows.expand_as(nearest)]).flatten(1)
            found.append(features := layer(features.flatten(0, 1), graph).unflatten(0, features.shape[:2]))
        return torch.cat(found, 2)


@torch.no_grad()
def embedded(encoder, clouds):
    features = map(encoder.eval(), clouds.split(32))
    return torch.cat([torch.cat([each.amax(1), each.mean(1)], 1) for each in features]).numpy()


def moved(clouds, config):
    """Return the moved clouds, which points moved, and their parameters at unit variance."""
    (count, points, _), (parameters, size) = clouds.shape, SIZES[config["kind"]]
    order = torch.rand(count, points) if config["sampling"] == "global" else (clouds - clouds[:, :1]).norm(dim=2)
    which = order.topk(max(1, round(config["rate"] * points)), largest=False).indices[..., None]
    values = (2 * torch.rand(count, 1 if config["isotropic"] else which.shape[1], parameters) - 1).expand(
        -1, which.shape[1], -1
    )
    new = TRANSFORMS[config["kind"]].implementation(clouds.take_along_dim(which, 1), size * values)
    return clouds.scatter(1, which.expand(-1, -1, 3), new), which, values * 3**0.5


def train(config, train, val, width, batch, epochs):
    encoder, hidden = Encoder(width, config["k"]), round(128 * width)
    tail = mlp(encoder.channels, hidden)
    decoder = mlp(2 * hidden, hidden, hidden // 2, SIZES[config["kind"]][0], plain_last=True)
    optimizer = torch.optim.AdamW(nn.ModuleList([encoder, tail, decoder]).parameters(), 0.003)
    for _ in range(epochs):
        encoder.train()
        for rows in torch.randperm(len(train[0])).split(batch):
            clouds = train[0][rows][:, torch.randperm(train[0].shape[1])]  # a local move starts at the first point
            after, which, targets = moved(clouds, config)
            both = [tail(encoder(each).take_along_dim(which, 1).flatten(0, 1)) for each in (clouds, after)]
            optimizer.zero_grad()
            nn.functional.mse_loss(decoder(torch.cat(both, 1)), targets.flatten(0, 1)).backward()
            optimizer.step()
        probe = make_pipeline(StandardScaler(), LogisticRegression(alpha=1 / 0.03, max_iter=300))
        accuracy = probe.fit(embedded(encoder, train[0]), train[1]).score(embedded(encoder, val[0]), val[1])
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "model").write_bytes(pickle.dumps((width, config["k"], encoder.state_dict(), probe)))
            tune.report({"accuracy": accuracy, "at": time.time()}, checkpoint=tune.Checkpoint.from_directory(folder))


def tested(checkpoint, test):
    width, k, weights, probe = pickle.loads((checkpoint / "model").read_bytes())
    (encoder := Encoder(width, k)).load_state_dict(weights)
    return probe.score(embedded(encoder, test[0]), test[1])
