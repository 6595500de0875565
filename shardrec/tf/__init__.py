"""tf.data datasets, fed by the same engine as `Loader`."""

from shardrec.tf.datasets import dataset, input_fn

__all__ = ["dataset", "input_fn"]
