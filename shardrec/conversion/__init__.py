"""What converters are written with. docs/converters.md shows how."""

from shardrec.conversion.failures import LayoutError
from shardrec.conversion.listing import Item, Listing, Split, option
from shardrec.conversion.source import File, Root, Source, members, unzipped
from shardrec.errors import located
from shardrec.format import tfrecord
from shardrec.imagefiles import measure, sniff
from shardrec.pixels.picture import Picture
from shardrec.writer.encoder import Sizes

__all__ = [
    "File", "Item", "LayoutError", "Listing", "Picture", "Root", "Sizes", "Source", "Split", "located", "measure",
    "members", "option", "sniff", "tfrecord", "unzipped",
]  # fmt: skip
