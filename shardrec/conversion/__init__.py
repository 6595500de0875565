"""What converters are written with. docs/converters.md shows how."""

from shardrec.conversion.listing import Item, Listing, Split
from shardrec.conversion.options import option
from shardrec.conversion.sources.archives import members
from shardrec.conversion.sources.files import ANNOTATION_SUFFIXES, IMAGE_SUFFIXES, File
from shardrec.conversion.sources.inflating import temporary_folder, unzipped
from shardrec.conversion.sources.source import Root, Source
from shardrec.errors import LayoutError, located, require
from shardrec.fields.schema import RESERVED
from shardrec.format import tfrecord
from shardrec.imagefiles import measure, sniff
from shardrec.pixels.picture import Picture
from shardrec.writer.encoder import Sizes

__all__ = [
    "ANNOTATION_SUFFIXES", "IMAGE_SUFFIXES", "RESERVED", "File", "Item", "LayoutError", "Listing", "Picture", "Root",
    "Sizes", "Source", "Split", "located", "measure", "members", "option", "require", "sniff",
    "temporary_folder", "tfrecord", "unzipped",
]  # fmt: skip
