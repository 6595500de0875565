"""Batches for PyTorch, Lightning, Accelerate and the Hugging Face Trainer. docs/frameworks.md shows each."""

from shardrec.torch.detection import detection_targets
from shardrec.torch.gathering import gather
from shardrec.torch.tensors import TorchLoader, loader

__all__ = ["TorchLoader", "detection_targets", "gather", "loader"]
