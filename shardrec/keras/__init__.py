"""Data for Keras 3 on TensorFlow, JAX or PyTorch."""

from shardrec.keras.checkpoint import Checkpoint
from shardrec.keras.datasets import dataset

__all__ = ["Checkpoint", "dataset"]
