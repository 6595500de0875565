"""The field types that a schema is made of."""

from shardrec.fields.arrays import Array
from shardrec.fields.base import Field
from shardrec.fields.labels import Label, Labels
from shardrec.fields.objects import Boxes, Keypoints
from shardrec.fields.opaque import Bytes, Json, Text
from shardrec.fields.pixels import Image, InstanceMasks, Mask, Raster
from shardrec.fields.schema import Schema

__all__ = [
    "Array", "Boxes", "Bytes", "Field", "Image", "InstanceMasks", "Json", "Keypoints", "Label", "Labels", "Mask",
    "Raster", "Schema", "Text",
]  # fmt: skip
