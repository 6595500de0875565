"""What converters are written with. docs/converters.md shows how."""

from shardrec.conversion.listing import Item, Listing, Split, option
from shardrec.conversion.registry import fitting
from shardrec.conversion.source import File, Root, Source, members, unzipped
from shardrec.errors import located
from shardrec.format import tfrecord
from shardrec.format.packing import crc as crc32c
from shardrec.imagefiles import measure, sniff
from shardrec.pixels.picture import Picture
from shardrec.writer.encoder import Sizes

__all__ = [
    "File", "Item", "Listing", "Picture", "Root", "Sizes", "Source", "Split", "crc32c", "fitting", "located", "measure",
    "members", "option", "sniff", "tfrecord", "unzipped",
]  # fmt: skip
