"""Finetuning: the paper's head, trained together with the encoder."""

from graphter.plugins.registry import register_probe
from graphter.probes.head import papers_head

register_probe("finetune", finetunes=True)(papers_head)
