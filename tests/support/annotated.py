"""Small annotated sources, for the tests of the detection converters."""

import io
import pickle
import shutil

import numpy as np
import PIL.Image
import pytest

import shardrec
from shardrec.conversion import Source, registry

packings = pytest.mark.parametrize("packing", ["folder", "zip", "gztar"])


def picture(height=40, width=60, format="JPEG", orientation=1, shade=0):
    pixels = np.add.outer(np.arange(height), np.arange(width) + shade)[:, :, None] * [1, 2, 3]
    exif, buffer = PIL.Image.Exif(), io.BytesIO()
    exif[0x112] = orientation
    PIL.Image.fromarray(pixels.astype(np.uint8)).save(buffer, format, **({"exif": exif} if orientation > 1 else {}))
    return buffer.getvalue()


def png(pixels, palette=False):
    image, buffer = PIL.Image.fromarray(np.asarray(pixels, np.uint8)), io.BytesIO()
    if palette:
        image.putpalette([(value * 37) % 256 for value in range(768)])
    image.save(buffer, "PNG")
    return buffer.getvalue()


def untidy(text):
    """The same text with a byte-order mark, CRLF, blank lines, doubled spaces and no last newline."""
    return "\ufeff" + text.rstrip().replace(" ", "  ").replace("\n", " \r\n\r\n")


def lay_out(folder, files, packing="folder"):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder if packing == "folder" else shutil.make_archive(str(folder), packing, folder)


class Converted(dict):
    """The datasets by split, and the `report`."""

    def __init__(self, kind, source, out, **options):
        self.report = shardrec.convert(kind, source, out, **options)
        super().__init__({name: shardrec.open(split.path) for name, split in self.report.splits.items()})
        self.messages = "\n".join(self.report.messages)

    def counts(self, split="train"):
        return self.report.splits[split].notes.counts


def converter(kind):
    """A fixture that converts a dict of files."""

    @pytest.fixture
    def convert(tmp_path_factory):
        def run(files, packing="folder", **options):
            folder = tmp_path_factory.mktemp("work")
            return Converted(kind, lay_out(folder / "source", files, packing), folder / "out", **options)

        return run

    return convert


def pickled_listing(kind, location):
    module = registry.converter(kind)
    source = Source([location])
    assert module.recognises(source)
    return pickle.loads(pickle.dumps(module.describe(source, module.Options())))
