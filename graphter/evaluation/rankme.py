"""RankMe (Garrido et al., arXiv 2210.02885): a score of embeddings that needs no labels."""

import torch
from torch import Tensor

from graphter.data.streaming import Clouds, chosen
from graphter.evaluation.features import in_batches
from graphter.models.encoder import Encoder
from graphter.runtime.randomness import generator
from graphter.runtime.reporter import Reporter

MAX_CLOUDS = 8192


def effective_rank(embeddings: Tensor) -> float:
    """Return the exponential of the entropy of the singular values' shares: from 1 to the matrix's smaller side."""
    values = torch.linalg.svdvals(embeddings.double())
    return torch.special.entr(values / values.sum()).sum().exp().item() if values.any() else 1.0


def rankme(encoder: Encoder, clouds: Clouds, reporter: Reporter) -> float:
    """Compute RankMe on a sample of `clouds` that is the same for every encoder and seed."""
    device = next(encoder.parameters()).device
    sample = chosen(clouds, torch.randperm(len(clouds), generator=generator("cpu", "rankme"))[:MAX_CLOUDS])
    return effective_rank(
        in_batches(lambda rows: encoder.embed(sample[rows].to(device)), sample, device, reporter, "embedding").cpu()
    )
