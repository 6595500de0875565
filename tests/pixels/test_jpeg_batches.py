"""JPEGs that are decoded many at once give the pixels that each gives alone."""

import numpy as np
import pytest
from builders import as_file, assert_same, photo, written
from jpegs import detailed, every_kind
from specimens import hurt

import shardrec
from shardrec.pixels.codecs.jpeg_tiles import many
from shardrec.pixels.codecs.jpeg_tiles.codec import JpegTileCodec
from shardrec.transforms import Letterbox, MultiView, Normalize, RandomCrop, RandomFlip, RandomResizedCrop, Resize

KINDS = list(every_kind(203, 331).values())
OTHERS = [as_file(detailed(90, 130), "JPEG", orientation=6), photo(70, 80), as_file(photo(20, 30), "JPEG")]


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    images = [*KINDS[:5], *OTHERS, *KINDS[5:]]
    samples = [{"image": image, "boxes": [[1, 1, 19, 19]]} for image in images]
    return written(
        tmp_path_factory.mktemp("jpegs"), {"image": shardrec.Image(3), "boxes": shardrec.Boxes()}, samples, exif="apply"
    )


@pytest.mark.parametrize(
    "transform",
    [
        [RandomCrop(100, 400)],
        [RandomCrop(65), RandomFlip(vertical=0.5)],
        [RandomResizedCrop(48), RandomFlip(), Normalize()],
        [RandomResizedCrop(300, interpolation="bicubic")],
        [Resize(24, 40)],
        [Letterbox(70)],
        [MultiView([RandomResizedCrop(64)], [RandomCrop(30)], [RandomResizedCrop(16, scale=(0.05, 0.4))])],
    ],
)
def test_together_equals_singly(ds, monkeypatch, transform):
    loader = shardrec.Loader(ds, 6, shuffle=True, tail="pad", transform=transform, fill={"image": (1, 2, 3)})
    drawn, decode = [], many.decode
    monkeypatch.setattr(many, "decode", lambda *arguments: drawn.append(decode(*arguments)) or drawn[-1])
    together = list(loader.steps(4))
    assert sum(np.count_nonzero(cutouts.places[:, 1]) for cutouts in drawn) >= 4 * len(KINDS)
    monkeypatch.setattr(JpegTileCodec, "decode_cutouts", lambda *arguments: None)
    for found, wanted in zip(together, loader.steps(4), strict=True):
        assert_same(found, wanted)


def test_damaged_one_among_them_is_named_or_filled(tmp_path):
    ds = written(tmp_path, {"image": shardrec.Image(3)}, [{"image": file} for file in KINDS[:4]])
    whole = shardrec.Loader(ds, 4, transform=Resize(64, 64))[0, 0]
    hurt(tmp_path, "1", "image")
    with pytest.raises(shardrec.DamageError, match="sample '1'"):
        shardrec.Loader(ds, 4, transform=Resize(64, 64))[0, 0]
    filled = shardrec.Loader(ds, 4, transform=Resize(64, 64), on_damage="fill")[0, 0]
    assert filled["valid"].tolist() == [True, False, True, True]
    np.testing.assert_array_equal(filled["image"][[0, 2, 3]], whole["image"][[0, 2, 3]])
