"""Writes golden datasets and, from the inputs alone, their values: python tests/golden/make.py FOLDER NAME...

The committed ones stand for data that people already hold, so they never change. A new encoding gets a new dataset.
"""

import hashlib
import io
import json
import sys
from pathlib import Path

import numpy as np
import simplejpeg
from PIL import Image, ImageOps
from pycocotools import mask as coco

import shardrec

# Different keys with the same CRC-32C, which a look-up must tell apart.
TWINS = "afc3f4fd", "02b29213"


def describe(value):
    """A value as JSON: exact, with a hash in place of a large array."""
    if isinstance(value, bytes):
        return {"hex": value.hex()}
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray):
        return value
    if value.ndim == 0:
        return value.item()
    content = (
        {"values": value.tolist()} if value.size <= 24 else {"sha256": hashlib.sha256(value.tobytes()).hexdigest()}
    )
    return {"dtype": value.dtype.name, "shape": list(value.shape), **content}


def blurred(pixels):
    """Lossy pixels as the means of 8x8 squares, which other builds of a decoder come close to."""
    height, width, channels = pixels.shape
    means = pixels.reshape(height // 8, 8, width // 8, 8, channels).mean((1, 3))
    return {"dtype": pixels.dtype.name, "shape": list(pixels.shape), "means": means.round(1).ravel().tolist()}


def condensed(samples):
    """Described samples, with one hash in place of the middle of a long list."""
    if len(samples) <= 100:
        return samples
    middle = json.dumps(samples[5:-5], sort_keys=True).encode()
    return [*samples[:5], {"rows": len(samples) - 10, "sha256": hashlib.sha256(middle).hexdigest()}, *samples[-5:]]


def smooth(height, width, channels, dtype="uint8"):
    """Curved slopes that wrap round: unlike in every channel and tile, yet small once predicted."""
    y, x, c = np.indices((height, width, channels))
    values = x * y * (c + 1) + 3 * x * x + (5 + 2 * c) * y + 40 * c
    return ((values - 999) / 8 if dtype == "float32" else values).astype(dtype)


def patches(height, width, ids, dtype="uint8"):
    y, x = np.indices((height, width))
    return np.array(ids, dtype)[(y // 23 + x // 37) % len(ids)]


def photo(mode="RGB"):
    y, x = np.indices((16, 24))
    return Image.fromarray(np.dstack([10 * x, 15 * y, 240 - 5 * (x + y)]).astype("uint8")).convert(mode)


def saved(image, kind, orientation=1, **options):
    if orientation != 1:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def decoded(file, mode):
    return np.atleast_3d(np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert(mode)))


def lossy(file, mode="RGB"):
    return file, blurred(decoded(file, mode))


def exact(file, mode="RGB"):
    return file, decoded(file, mode)


def write(folder, schema, samples, **options):
    """Writes {key: {field: value}}. A tuple holds what is written and then what must be read, where they differ."""
    expected = []
    with shardrec.Writer(folder, schema, **options) as writer:
        for key, sample in samples.items():
            pairs = {name: value if isinstance(value, tuple) else (value, value) for name, value in sample.items()}
            writer.write({name: given for name, (given, _) in pairs.items()}, key=key)
            expected.append(
                {"key": key} | dict.fromkeys(schema) | {name: describe(v) for name, (_, v) in pairs.items()}
            )
    return expected


def each_alone(folder, cases, **options):
    """Writes {name: (field, {case: value})}, with one value in each sample and the other fields absent."""
    samples = {f"{name}/{case}": {name: v} for name, (_, values) in cases.items() for case, v in values.items()}
    return write(folder, {name: field for name, (field, _) in cases.items()}, samples, **options)


def image(**options):
    return shardrec.Image(optional=True, **options)


def mask(**options):
    return shardrec.Mask(optional=True, **options)


def tiles(folder):
    size, noise = (67, 131), np.frombuffer(hashlib.shake_128(b"noise").digest(105), "uint8").reshape(5, 7, 3)
    cases = {
        "uint8": (image(), {c: smooth(*size, c) for c in (1, 2, 3, 4, 5)} | {"dot": smooth(1, 1, 3), "noise": noise}),
        "uint16": (image(dtype="uint16"), {c: smooth(*size, c, "uint16") for c in (1, 3)}),
        "float32": (image(dtype="float32"), {1: smooth(*size, 1, "float32"), 3: smooth(2, 3, 3, "float32")}),
        "raw": (image(codec="raw"), {"tiny": noise, "tiled": smooth(65, 129, 1)}),
        "raw16": (image(codec="raw", dtype="uint16"), {3: smooth(3, 5, 3, "uint16")}),
        "mask8": (mask(names=["road", "car"], ignore=255), {"ids": patches(130, 260, [0, 1, 255])}),
        "mask16": (mask(dtype="uint16"), {"ids": patches(130, 260, [0, 26001], "uint16")}),
        "signed16": (mask(dtype="int16", names=["sky", "sea"], ignore=-1), {"ids": patches(30, 40, [-1, 1], "int16")}),
        "signed32": (mask(dtype="int32", codec="raw"), {"ids": patches(2, 40, [-7, 2**31 - 1], "int32")}),
    }
    return each_alone(folder, cases)


def files(folder):
    palette, deep, ids = photo().quantize(5), smooth(6, 7, 1, "uint16"), patches(30, 40, [0, 2])
    indexed = Image.fromarray(ids)
    indexed.putpalette([9, 9, 9, 0, 200, 0, 200, 0, 0])
    auto = {f"jpeg-{turn}": lossy(saved(photo(), "JPEG", turn, optimize=True)) for turn in range(1, 9)} | {
        "grey-jpeg": lossy(saved(photo("L"), "JPEG", optimize=True), "L"),
        "cmyk-jpeg": lossy(saved(photo("CMYK"), "JPEG")),
        "lossy-webp": lossy(saved(photo(), "WEBP")),
        "turned-png": exact(saved(photo(), "PNG", 6)),
    }
    kept = {kind: exact(saved(photo().resize((5, 4)), kind)) for kind in ("PNG", "TIFF", "BMP", "PPM")} | {
        "GIF": exact(saved(palette, "GIF")),
        "WEBP": exact(saved(photo(), "WEBP", lossless=True)),
        "turned": exact(saved(photo(), "PNG", 8)),
        "palette": exact(saved(palette, "PNG")),
        "clear-palette": exact(saved(palette, "PNG", transparency=1), "RGBA"),
        "one-bit": exact(saved(photo("1"), "PNG"), "L"),
    }
    cases = {
        "auto": (image(), auto),
        "kept": (image(codec="keep"), kept),
        "kept16": (image(codec="keep", dtype="uint16"), {"PNG": (saved(Image.fromarray(deep[..., 0]), "PNG"), deep)}),
        "mask": (mask(codec="keep"), {"palette": (saved(indexed, "PNG"), ids)}),
    }
    return each_alone(folder, cases, exif="apply")


def channels(folder):
    modes = {"L": 1, "LA": 2, "RGB": 3, "RGBA": 4}
    sources = {mode: saved(Image.fromarray(smooth(5, 6, n).squeeze()), "PNG") for mode, n in modes.items()}
    cases = {to: (image(channels=n), {m: exact(file, to) for m, file in sources.items()}) for to, n in modes.items()}
    cases["RGB"][1]["grey-jpeg"] = lossy(saved(photo("L"), "JPEG", optimize=True))
    for dtype, opaque in ("uint16", 65535), ("float32", 1):
        grey = smooth(2, 3, 1, dtype)
        rgba = np.dstack([grey, grey, grey, np.full_like(grey, opaque)])
        cases[dtype] = image(channels=4, dtype=dtype), {"grey": (grey, rgba)}
    return each_alone(folder, cases)


def annotations(folder):
    schema = {
        "image": shardrec.Image(),
        "boxes": shardrec.Boxes(),
        "labels": shardrec.Labels(["cat", "chèvre"], ids=[17, 3], colors=[(255, 0, 0), (0, 0, 255)]),
        "masks": shardrec.InstanceMasks(),
        "eyes": shardrec.Keypoints(["left", "right"], flip_pairs=[(0, 1)]),
        "pose": shardrec.Keypoints(list("abcdef")),
        "crowd": shardrec.Array("bool", of="boxes"),
        "features": shardrec.Array("float32", (17,), of="boxes"),
        "tags": shardrec.Labels(of=None, optional=True),
        "label": shardrec.Label(["day", "night"], optional=True),
        "text": shardrec.Text(optional=True),
        "bytes": shardrec.Bytes(optional=True),
        "json": shardrec.Json(optional=True),
    }
    rings = [[1, 1, 8.5, 1, 4, 7.25], [6, 5, 11, 5, 11, 9, 6, 9]]
    drawn = np.zeros((5, 10, 12), "uint8")
    drawn[0] = coco.decode(coco.merge(coco.frPyObjects(rings, 10, 12)))
    drawn[1, 3:7, 0] = drawn[2, 2:5, 4:9] = drawn[3, ::2, 5:] = 1
    packed = coco.encode(np.asfortranarray(drawn[2]))["counts"].decode()
    masks = [rings, {"size": [10, 12], "counts": [3, 4, 113]}, {"size": [10, 12], "counts": packed}, drawn[3], []]

    def objects(n):
        return {
            "image": smooth(10, 12, 3),
            "boxes": np.arange(n, dtype="float32")[:, None] + np.array([0, 0.5, 4, 5.25], "float32"),
            "labels": np.arange(n, dtype="int64") % 2,
            "masks": (masks[:n], drawn[:n]),
            "eyes": np.arange(n * 6, dtype="float32").reshape(n, 2, 3) // 2 % 3,
            "pose": np.arange(n * 18, dtype="float32").reshape(n, 6, 3) // 4 % 3,
            "crowd": np.arange(n) == 1,
            "features": np.arange(n * 17, dtype="float32").reshape(n, 17),
        }

    full = {"tags": np.array([7, 2**40]), "label": ("night", 1), "text": "猫\r\n🐈", "bytes": b"\0\r\n\xff"}
    full["json"] = {"ü": [1, -2.5, None, True, {"deep": "text"}]}
    empty = {"tags": np.zeros(0, "int64"), "label": 0, "text": "", "bytes": b"", "json": []}
    samples = {"straße/猫 🐈": objects(5) | full, "absent": objects(1), "empty": objects(0) | empty}
    return write(folder, schema, samples, metadata={"source": "généré"})


def numbers(folder):
    dtypes = [
        "bool",
        "float16",
        "float32",
        "float64",
        *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)),
    ]
    arrays = {dtype: np.array([0, 1, -100]).astype(dtype) for dtype in dtypes}
    arrays |= {"64-bytes": smooth(4, 8, 2), "65-bytes": smooth(5, 13, 1)}
    schema = {name: shardrec.Array(array.dtype.name, array.shape, optional=True) for name, array in arrays.items()}
    schema |= {"varying": shardrec.Array("int16", (None, 2), optional=True), "int": int, "float": float, "flag": bool}
    samples = {
        "full": arrays | {"varying": smooth(3, 2, 1, "int16")[..., 0], "int": -(2**63), "float": 0.1, "flag": True},
        "absent": {"int": 0, "float": -1e300, "flag": False},
        "empty": {"varying": np.zeros((0, 2), "int16"), "int": 2**63 - 1, "float": 2.0, "flag": True},
    }
    return write(folder, schema, samples)


def blocks(folder):
    """A block holds at most 4,096 samples."""
    schema = {"n": int, "text": shardrec.Text(optional=True)}
    return write(folder, schema, {str(n): {"n": n % 7, "text": None if n % 683 else f"{n}!"} for n in range(4100)})


def history(folder):
    """Several shards, an append, an added field, and another append."""
    keys = [*TWINS, *(f"ключ-{n}" for n in range(8))]
    rows = [(key, {"image": smooth(4 + n, 5, 3), "text": f"<sample {n}>" * 20}) for n, key in enumerate(keys)]
    guesses = {key: {"guess": patches(4 + n, 5, [n])} for n, key in enumerate(keys)}
    schema, added = {"image": shardrec.Image(), "text": str}, {"guess": shardrec.Mask()}
    old = write(folder, schema, dict(rows[:6]), shard_bytes=1500)
    old += write(folder, schema, dict(rows[6:8]), mode="append")
    new = write(folder, added, {key: guesses[key] for key in keys[:8]}, mode="add")
    last = write(folder, schema | added, {key: row | guesses[key] for key, row in rows[8:]}, mode="append")
    return [a | b for a, b in zip(old, new)] + last


def lose_sample_2(folder, expected):
    """Damages one value, and repairs the dataset."""
    for shard in folder.glob("*.srec"):
        shard.write_bytes(shard.read_bytes().replace(b"<sample 2>", b"<sample ?>"))
    shardrec.repair(folder)
    return expected[:2] + expected[3:]


def repaired(folder):
    samples = {f"k{n}": {"text": f"<sample {n}>" * 20} for n in range(5)}
    return lose_sample_2(folder, write(folder, {"text": str}, samples, shard_bytes=1000))


def extensions(folder):
    """The smaller additions to the first release's format."""
    schema = {
        "image": shardrec.Image(codec="keep"),
        "boxes": shardrec.Boxes(),
        "areas": shardrec.Areas(),
        "notes": shardrec.Json(of="boxes"),
    }
    files = {
        "avif": lossy(saved(photo(), "AVIF")),
        "turned-avif": lossy(saved(photo(), "AVIF", 6)),
        "jp2": exact(saved(photo(), "JPEG2000")),
        "codestream": exact(saved(photo("L"), "JPEG2000", no_jp2=True), "L"),
    }

    def objects(n):
        boxes = np.arange(n, dtype="float32")[:, None] + np.array([0, 0.5, 4, 5.25], "float32")
        return {"boxes": boxes, "areas": np.arange(n) + 0.1, "notes": [{"track": i} for i in range(n)]}

    samples = {key: {"image": file} | objects(n) for n, (key, file) in enumerate(files.items())}
    return write(folder, schema, samples, exif="apply")


def jpeg_files():
    y, x = np.indices((67, 83))
    noise = np.frombuffer(hashlib.shake_128(b"noise").digest(67 * 83 * 3), "uint8").reshape(67, 83, 3)
    pixels = np.where((x < 32)[..., None], noise // 2, smooth(67, 83, 3) * (y > 40)[..., None] + np.uint8(20))
    picture = Image.fromarray(pixels)
    files = {name: simplejpeg.encode_jpeg(pixels, 75, "RGB", name) for name in ("444", "422", "420", "440", "411")}
    return files | {
        "grey": saved(picture.convert("L"), "JPEG", quality=100),
        "turned": saved(picture, "JPEG", 6, quality=85, optimize=True, comment="turned " * 99),
        "restarts": saved(picture, "JPEG", restart_marker_blocks=2),
        "progressive": saved(
            picture, "JPEG", quality=85, progressive=True, restart_marker_rows=2, comment="scans " * 99
        ),
        "trailing": saved(picture, "JPEG", comment="a comment")[:-2] + b"\0\0\xff\xd9 and more",
    }


def jpeg_tiles(folder):
    """`file` has the SHA-256 of each original."""
    samples = {
        key: {"image": exact(file, "L" if key == "grey" else "RGB"), "file": hashlib.sha256(file).hexdigest()}
        for key, file in jpeg_files().items()
    }
    return write(folder, {"image": shardrec.Image(), "file": str}, samples)


def measurements(folder):
    def with_holes(values, written, read):
        holes = patches(*values.shape[:2], [True, False, False], "bool")[:, :, None]
        return tuple(np.where(holes, mark, values).astype(values.dtype).squeeze() for mark in (written, read))

    depth, steps = smooth(3, 140, 1, "float32") + 200, smooth(3, 140, 1, "uint16") | 1
    divided = with_holes(steps, 0, 0)[0], with_holes(steps / np.float32(256), 0, np.nan)[1]
    cases = {
        "depth": (shardrec.Depth(optional=True), {"zero": with_holes(depth, 0, np.nan)}),
        "depth16": (shardrec.Depth("uint16", optional=True), {"zero": with_holes(steps, 0, 0)}),
        "disparity": (shardrec.Disparity(divisor=256, optional=True), {"divided": divided}),
        "flow": (shardrec.Flow(optional=True), {"huge": with_holes(smooth(4, 140, 2, "float32"), 1e10, np.nan)}),
    }
    return each_alone(folder, cases)


def updates(folder):
    """Eight appends with a merged index, two updates, and one more append."""
    for n in range(8):
        write(folder, {"text": str, "score": int}, {f"k{n}": {"text": f"text {n}", "score": n}}, mode="append")
    with shardrec.Writer(folder, mode="update") as writer:
        for key, values in ("k5", {"text": "first"}), ("k1", {"score": 9}), ("k5", {"text": "second"}):
            writer.write(values, key=key)
        writer.remove("k2")
    with shardrec.Writer(
        folder, {"score": shardrec.Text(optional=True)}, mode="update", remove_fields="score"
    ) as writer:
        writer.write({"score": "high"}, key="k3")
    with shardrec.Writer(folder, mode="append") as writer:
        writer.write({"text": "text 8", "score": "low"}, key="k8")
    texts, scores = {5: "second"}, {3: "high", 8: "low"}
    return [{"key": f"k{n}", "text": texts.get(n, f"text {n}"), "score": scores.get(n)} for n in range(9) if n != 2]


BUILDERS = [jpeg_tiles, tiles, files, channels, annotations, numbers, blocks, history, repaired, extensions]
BUILDERS += [measurements, updates]
DATASETS = {build.__name__: build for build in BUILDERS}


def make(root, names=DATASETS):
    for name in names:
        lines = [json.dumps(sample, ensure_ascii=False) for sample in condensed(DATASETS[name](root / name))]
        (root / f"{name}.json").write_text("[\n" + ",\n".join(lines) + "\n]\n", "utf-8", newline="\n")
        (root / name / ".shardrec-lock").unlink(missing_ok=True)


if __name__ == "__main__":
    make(Path(sys.argv[1]), sys.argv[2:])
