"""The ways that pixels are stored. A new codec is a module here and a line in `CODECS`."""

from shardrec.pixels.codecs import files, jpeg, tiles
from shardrec.pixels.codecs.base import Codec
from shardrec.pixels.codecs.jpeg_tiles.codec import JpegTileCodec

# A picture is stored by the first codec that takes it. Tiles take any.
CODECS: tuple[Codec, ...] = (
    JpegTileCodec(),
    jpeg.JpegCodec(),
    files.FileCodec(),
    tiles.TileCodec(),
)
CODEC_OF: dict[int, Codec] = {encoding: codec for codec in CODECS for encoding in codec.encodings}
