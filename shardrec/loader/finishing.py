"""From an image as it is decoded to what a batch holds: pixel transforms, its type, and the order of its axes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shardrec.buffers import allocate
from shardrec.errors import UsageError
from shardrec.loader.spec import FieldSpec
from shardrec.transforms.base import PixelTransform
from shardrec.transforms.colours import Normalize


class Finisher:
    """Finishes one image field. `spec` is how it then appears in a batch.

    `transforms` are those that apply to the field, by their number among all of the pipeline's pixel transforms.
    """

    def __init__(
        self, stored: FieldSpec, transforms: dict[int, PixelTransform], channels_first: bool, has_fill: bool
    ) -> None:
        self._changes, self._channels_first = dict(transforms), channels_first
        self.scale, self.offset = np.ones(1, np.float32), np.zeros(1, np.float32)
        self.spec, self.normalises = stored, False
        for number, transform in transforms.items():
            if isinstance(transform, Normalize):
                if number != max(transforms):
                    raise UsageError("Normalize must be the last transform of its images.")
                self._normalise(transform, has_fill)
                del self._changes[number]
        if channels_first:
            self.spec = replace(self.spec, dims=(stored.dims[2], *stored.dims[:2]), height_axis=1)
        self._fill = np.array(self.spec.decoding_fill(), np.float32).ravel()

    def _normalise(self, transform: Normalize, has_fill: bool) -> None:
        """A fill that the user gave is a stored value, and is normalised as a pixel is. Otherwise padding stays 0."""
        self.scale, self.offset = transform.scale_and_offset(np.dtype(self.spec.dtype).name)
        fill = (self.spec.fill_value() * self.scale + self.offset).squeeze().tolist() if has_fill else 0
        self.spec = replace(self.spec, dtype=np.dtype(transform.dtype), fill=fill)
        self.normalises = True

    def new_output(self, image: np.ndarray) -> np.ndarray:
        height, width, channels = image.shape
        return allocate((channels, height, width) if self._channels_first else image.shape, np.dtype(self.spec.dtype))

    def change(self, images: np.ndarray, regions: np.ndarray, settings: Sequence[np.ndarray]) -> None:
        """Apply the transforms that keep the type to a stack of images, in place."""
        for number, transform in self._changes.items():
            transform.change(images, regions, settings[number])

    def write(self, images: np.ndarray, regions: np.ndarray, out: np.ndarray, pad: bool = True) -> None:
        """Put the regions into a stack of outputs, and with `pad` fill the rest of those."""
        import shardrec.pixels.colour_loops as loops

        as_half = out.dtype == np.float16
        out, fill = out.view(np.uint16) if as_half else out, self._fill if pad else self._fill[:0]
        loops.convert(images, regions, self.scale, self.offset, fill, self._channels_first, as_half, out)
