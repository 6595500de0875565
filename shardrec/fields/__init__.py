"""The field types that a schema is made of. Each checks, encodes and decodes its own values."""

from shardrec.fields.base import Field as Field
from shardrec.fields.measurements import Measurement as Measurement
from shardrec.fields.raster import Raster as Raster
from shardrec.fields.schema import Schema as Schema
from shardrec.fields.types import *  # noqa: F403
