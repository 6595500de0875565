"""A reader written from docs/format.md alone, to show that the page is enough. It checks every checksum.

It leaves kept files to Pillow, so it is wrong for 16-bit colour, 2- and 4-bit grey masks, unusual TIFF, and AVIF and
JPEG 2000 of other depths than 8 bits.
"""

import io
import json
import struct
from bisect import bisect_left
from functools import partial
from pathlib import Path

import minimal_jpeg
import msgpack
import numpy as np
import zstandard
from fastcrc.crc32 import iscsi as crc
from PIL import Image
from pycocotools import mask as coco

MAGIC = b"\x89SREC\r\n\x1a"
CELL = struct.Struct("<QIIIIHHHBB")
PIXELS = {"Image", "Mask", "Depth", "Disparity", "Flow"}
IN_SHARDS = PIXELS | {"InstanceMasks", "Bytes", "Text", "Json"}
NUMBERS = {"Array", "Label", "Labels", "Boxes", "Areas", "Keypoints"}
FEATURES = {"avif-jpeg2000", "jpeg-tiles", "json-of", "updates"}


def require(condition, what):
    if not condition:
        raise ValueError(f"bad {what}")


def frames(file):
    """Yields each frame's metadata and payload."""
    data, at = file.read_bytes(), 24
    commit, _, number = file.stem.partition("-")
    require(data[:24] == MAGIC + struct.pack("<II", 1, int(number or 0xFFFFFFFF)) + bytes.fromhex(commit), "preamble")
    while at < len(data):
        marker, size, payload_size, metadata_crc, header_crc = struct.unpack_from("<4sIQII", data, at)
        require(marker == b"SRFR" and crc(data[:24] + data[at : at + 20]) == header_crc, "frame")
        start = at + 24 + size
        require(crc(data[at + 24 : start]) == metadata_crc and start + payload_size <= len(data), "frame")
        yield msgpack.unpackb(data[at + 24 : start]), data[start : start + payload_size]
        at = start + payload_size


def checked(data, offset, size, expected):
    require(crc(data[offset : offset + size]) == expected, "checksum")
    return data[offset : offset + size]


def ragged(columns, name, dtype, shape=()):
    """Each sample's items, or None where it is absent."""
    counts = np.frombuffer(columns[f"{name}/counts"], "<i4")
    items = np.frombuffer(columns[f"{name}/items"], dtype).reshape(-1, *shape)
    return [None if n < 0 else items[end - n : end] for n, end in zip(counts, np.cumsum(counts.clip(0)))]


def untile(data, dtype, shape, encoding):
    if encoding != 4:
        data = zstandard.decompress(data)
    if encoding != 6:
        return np.frombuffer(data, dtype).reshape(shape)
    unsigned = np.dtype(f"<u{dtype.itemsize}")
    z = np.frombuffer(data, "u1").reshape(dtype.itemsize, -1).T.copy().view(unsigned).reshape(shape)
    tile = (z if dtype.itemsize == 1 else (z >> 1) ^ -(z & 1)).cumsum(0, unsigned).cumsum(1, unsigned)
    if dtype.itemsize == 1 and shape[2] in (3, 4):
        tile[..., [0, 2]] += tile[..., 1:2]
    return tile.view(dtype)


def tiles(data, dtype, height, width, channels, tile_height, tile_width, encoding):
    image = np.empty((height, width, channels), dtype)
    corners = [(y, x) for x in range(0, width, tile_width) for y in range(0, height, tile_height)]
    table = [(0, 0), (len(data), crc(data))]
    if len(corners) > 1:
        table = list(struct.iter_unpack("<II", data[-8 * (len(corners) + 1) :]))
    for (y, x), (start, before), (end, after) in zip(corners, table, table[1:]):
        require(crc(data[start:end], before) == after, "tile")
        tile = image[y : y + tile_height, x : x + tile_width]
        tile[:] = untile(data[start:end], dtype, tile.shape, encoding)
    return image


def image_file(data, field):
    file = Image.open(io.BytesIO(data))
    if field["type"] == "Image" and file.mode in ("P", "CMYK"):
        file = file.convert("RGBA" if "transparency" in file.info else "RGB")
    if field["type"] == "Image" and file.mode == "1":
        file = file.convert("L")
    return np.atleast_3d(np.asarray(file)).astype(field["dtype"])


def stored_shape(cell):
    height, width, channels, *_, orientation = cell[3:]
    return (width, height, channels) if orientation > 4 else (height, width, channels)


def upright(image, orientation):
    image = image.swapaxes(0, 1) if orientation > 4 else image
    return image[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def convert(image, channels):
    has, floats = image.shape[2], image.dtype.kind == "f"
    if channels in (None, has):
        return image
    color = image[..., : 3 if has > 2 else 1]
    alpha = (
        image[..., -1:] if has % 2 == 0 else np.full_like(image[..., :1], 1 if floats else np.iinfo(image.dtype).max)
    )
    if channels > 2 >= has:
        color = color.repeat(3, 2)
    if has > 2 >= channels:
        grey = color.astype(float) @ [[19595], [38470], [7471]] / 65536
        color = (grey if floats else np.floor(grey + 0.5)).astype(image.dtype)
    return color if channels % 2 else np.dstack([color, alpha])


def outline(entry, height, width):
    if not entry:
        return np.zeros((height, width), "u1")
    if isinstance(entry, list):
        return coco.decode(coco.merge(coco.frPyObjects(entry, height, width)))
    return coco.decode(coco.frPyObjects(entry, height, width) if isinstance(entry["counts"], list) else entry)


def row_of(field):
    """A numeric field's dtype and row shape, and whether a value has N rows."""
    if field["type"] == "Array":
        return np.dtype(field["dtype"]), field["shape"], field["of"] is not None
    if field["type"] in ("Label", "Labels"):
        return np.dtype("<i8"), [], field["type"] == "Labels"
    if field["type"] == "Areas":
        return np.dtype("<f8"), [], True
    return np.dtype("<f4"), [4] if field["type"] == "Boxes" else [len(field["names"]), 3], True


def value(field, cell, source):
    offset, size, expected, height, width, *_, encoding, orientation = cell
    if encoding == 0:
        return None
    kind, data = field["type"], checked(source, offset, size, expected)
    if kind in PIXELS:
        if encoding in (2, 3, 7):
            image = upright(image_file(data, field), orientation)
        elif encoding == 8:
            image = upright(minimal_jpeg.pixels(data, *stored_shape(cell)), orientation)
        else:
            image = tiles(data, np.dtype(field.get("dtype", "float32")), *cell[3:9])
        require(image.shape == cell[3:6], "shape")
        return convert(image, field.get("channels")) if kind in ("Image", "Flow") else image[..., 0]
    if kind == "InstanceMasks":
        masks = [outline(entry, height, width) for entry in msgpack.unpackb(data)]
        return np.array(masks, "u1").reshape(len(masks), height, width)
    if kind in NUMBERS:
        dtype, shape, many = row_of(field)
        sides = np.frombuffer(data, "<u4", len(shape) + many)
        return np.frombuffer(data, dtype, offset=sides.nbytes).reshape(sides)
    return {"Bytes": bytes, "Text": bytes.decode, "Json": partial(msgpack.unpackb, strict_map_key=False)}[kind](data)


def values(field, columns, sources):
    require(field["type"] in IN_SHARDS | NUMBERS, f"type {field['type']}")
    if field["type"] in NUMBERS:
        dtype, shape, many = row_of(field)
        if None not in shape and 1 <= dtype.itemsize * np.prod(shape) <= 64:
            return [rows if many or rows is None else rows[0] for rows in ragged(columns, field["name"], dtype, shape)]
    cells = CELL.iter_unpack(columns[f"{field['name']}/cells"])
    return [value(field, cell, source) for cell, source in zip(cells, sources, strict=True)]


def begin(samples, origin):
    """Before an update's values: it removes some fields, and those that it adds are absent so far."""
    for sample in samples.values() if "drops" in origin else ():
        for field in origin["drops"]:
            del sample[field["name"]]
        for field in origin["schema"]:
            sample.setdefault(field["name"], None)


def gather(samples, origin, columns, sources, removed):
    """Adds a run's values to `samples`, by key. `sources` has, for each row, the bytes that its offsets count in."""
    keys = [key.tobytes().decode() for key in ragged(columns, "key", "u1")]
    lists = ragged(columns, "valid", "<u4") if "drops" in origin else [range(len(origin["schema"]))] * len(keys)
    removed.update(key for key, changed in zip(keys, lists) if changed is None)
    for number, field in enumerate(origin["schema"]):
        for key, changed, item in zip(keys, lists, values(field, columns, sources), strict=True):
            if changed is not None and number in changed:
                samples.setdefault(key, {"key": key})[field["name"]] = item


def manifest(folder):
    first, rest = Path(folder, "manifest.json").read_bytes().replace(b"\r\n", b"\n").split(b"\n", 1)
    require(first == b'{"shardrec_crc32c": "%08x",' % crc(rest), "manifest")
    content = json.loads(b"{" + rest)
    require(content["version"] == 1 and set(content["features"]) <= FEATURES, "version or feature")
    return content


def indexes(folder):
    """Yields each part, with its index's metadata and columns."""
    for part in manifest(folder)["parts"]:
        [(index, payload)] = frames(Path(folder, f"{part['commit']}.index"))
        yield (
            part,
            index,
            {name: zstandard.decompress(checked(payload, *at[1:])) for name, at in index["columns"].items()},
        )


def read(folder):
    """Every sample, in order."""
    samples, removed = {}, set()
    for part, index, columns in indexes(folder):
        sources, holders = [], index["origin"].get("holders") or [part["commit"]] * part["shards"]
        for number, (holder, (rows, size)) in enumerate(zip(holders, index["shards"], strict=True)):
            file = Path(folder, f"{holder}-{number:05}.srec")
            require(list(frames(file))[-1][0]["rows"] == rows and file.stat().st_size == size, "shard")
            sources += [file.read_bytes()] * rows
        begin(samples, index["origin"])
        gather(samples, index["origin"], columns, sources, removed)
    return [sample for key, sample in samples.items() if key not in removed]


def find(folder, key):
    """The row that has this key, or None."""
    for part, _, columns in indexes(folder):
        lookup, keys = np.frombuffer(columns["key/lookup"], "<u8").tolist(), ragged(columns, "key", "u1")
        low = crc(key.encode()) << 32
        for entry in lookup[bisect_left(lookup, low) : bisect_left(lookup, low + 2**32)]:
            if keys[entry - low].tobytes() == key.encode():
                return part["start"] + entry - low
    return None


def rebuild(folder):
    """Every sample, in order, from the shards alone."""
    origins = [next(frames(file))[0]["origin"] for file in Path(folder).glob("*.srec")]
    latest = {origin["sequence"]: origin for origin in sorted(origins, key=lambda origin: origin["created"])}
    samples, removed = {}, set()
    for _, origin in sorted(latest.items()):
        begin(samples, origin)
        holders = origin.get("holders") or [origin["commit"]] * len(
            list(Path(folder).glob(f"{origin['commit']}-*.srec"))
        )
        for number, holder in enumerate(holders):
            _, *blocks, (end, _) = frames(Path(folder, f"{holder}-{number:05}.srec"))
            require(end["kind"] == "end" and end["rows"] == sum(block["rows"] for block, _ in blocks), "end")
            for block, payload in blocks:
                columns = {name: zstandard.decompress(stored) for name, (_, stored) in block["columns"].items()}
                gather(samples, origin, columns, [payload] * block["rows"], removed)
    return [sample for key, sample in samples.items() if key not in removed]
