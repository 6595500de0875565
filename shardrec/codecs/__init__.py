"""How pixels are stored and read."""

from collections.abc import Callable
from typing import Any

from shardrec.codecs.image import ImageCoding
from shardrec.codecs.instances import InstanceCoding
from shardrec.codecs.mask import MaskCoding
from shardrec.fields import Field, Image, InstanceMasks, Mask
from shardrec.pixels.picture import Picture

__all__ = ["Picture", "coding"]

_CODINGS: dict[type, Callable[[Any], Any]] = {Image: ImageCoding, Mask: MaskCoding, InstanceMasks: InstanceCoding}


def coding(field: Field) -> Any:
    """The `Coding` of a field."""
    return _CODINGS[type(field)](field) if type(field) in _CODINGS else field
