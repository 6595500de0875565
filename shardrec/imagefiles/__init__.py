"""Standard image files to arrays and back. `formats.py` lists the formats, and each has a module of its own."""

from shardrec.imagefiles.decoded import Decoded, upright
from shardrec.imagefiles.formats import decode, measure, sniff
from shardrec.imagefiles.jpeg import decode_turbo
from shardrec.imagefiles.pil_images import from_pil
from shardrec.imagefiles.writing import encode, encode_jpeg

__all__ = ["Decoded", "decode", "decode_turbo", "encode", "encode_jpeg", "from_pil", "measure", "sniff", "upright"]
