"""The webdataset converter. Its tars are written member by member, since their order and repeats matter."""

import gzip
import io
import pickle
import tarfile

import msgpack
import numpy as np
import PIL.Image
import pytest
from builders import as_file
from trees import converted

from shardrec import InputError, MissingFileError, UsageError
from shardrec.conversion import LayoutError, Source, registry

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 16, 3), "uint8")


PNG, JPEG, MASK = as_file(PIXELS), as_file(PIXELS, "JPEG"), as_file(PIXELS[:, :, 0])


@pytest.fixture
def tar(tmp_path):
    def write(members, name="x-000000.tar"):
        path = tmp_path / "shards" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with tarfile.open(path, "w" if name.endswith(".tar") else "w:gz") as archive:
            for member, data in members.items() if isinstance(members, dict) else members:
                info = tarfile.TarInfo(member)
                info.size = len(data)
                archive.addfile(info, io.BytesIO(data))
        return path

    return write


@pytest.fixture
def convert(tmp_path):
    def run(source=tmp_path / "shards", split="train", **options):
        return converted("webdataset", source, tmp_path / "out", overwrite=True, **options)[split]

    return run


def test_the_key_runs_to_the_first_dot_of_the_base_name(tar, convert):
    ds = convert(tar({"./v1.0/a.b.jpg": PNG, "./v1.0/a.CLS": b" 7\r\n"}))
    assert list(ds.keys()) == ["v1.0/a"] and ds[0]["label"] == 7 and np.array_equal(ds[0]["image"], PIXELS)


@pytest.mark.parametrize("names", [("x-0.tar", "x-1.tar.gz"), ("a/x.tar", "b/x.tgz")])
@pytest.mark.parametrize("one_by_one", [False, True])
def test_keys_that_repeat_across_tars_are_all_kept(tar, convert, names, one_by_one):
    paths = [tar({"0.png": PNG, "0.cls": b"%d" % label}, name) for label, name in enumerate(names)]
    ds = convert(paths) if one_by_one else convert()
    assert ds.column("label").tolist() == [0, 1] and len({*ds.keys()}) == 2


@pytest.mark.parametrize("given", [False, True])
def test_keys_that_repeat_inside_a_tar_are_all_kept(tar, convert, given):
    path = tar([(f"{key}.{e}", d) for i, key in enumerate("aaba") for e, d in (("png", PNG), ("cls", b"%d" % i))])
    ds = convert(path if given else path.parent)
    assert list(ds.keys()) == ["a", "a.2", "b", "a.3"] and ds.column("label").tolist() == [0, 1, 2, 3]


def test_members_of_a_sample_need_not_be_neighbours(tar, convert):
    ds = convert(tar({"a.png": PNG, "b.png": PNG, "b.cls": b"2", "a.cls": b"1"}))
    assert ds.column("label").tolist() == [1, 2]


def test_one_sample_without_a_class_among_many_is_kept(tar, convert):
    labels = [-1 if number == 101 else 12 for number in range(200)]
    members = [
        (f"{n}.{end}", data) for n, label in enumerate(labels) for end, data in (("png", PNG), ("cls", b"%d" % label))
    ]
    assert convert(tar(members)).column("label").tolist() == labels


def test_members_are_decoded_and_pickles_stay_bytes(tar, convert):
    np.save(array := io.BytesIO(), np.eye(2, dtype="float16"))
    np.save(objects := io.BytesIO(), np.array([{}]))
    members = {"png": PNG, "pkl": pickle.dumps([1]), "json": '\ufeff{"a": ["é"]}'.encode(), "mp": msgpack.packb({1: 2})}
    members |= {"txt.gz": gzip.compress(b"a cat"), "pose.npy": array.getvalue(), "things.npy": objects.getvalue()}
    sample = convert(tar({f"a.{extension}": data for extension, data in members.items()}))[0]
    expected = {"pkl": members["pkl"], "json": {"a": ["é"]}, "mp": {1: 2}, "txt": "a cat"}
    assert {name: sample[name] for name in expected} == expected and sample["things_npy"] == objects.getvalue()
    assert sample["pose_npy"].dtype == "float16" and np.array_equal(sample["pose_npy"], np.eye(2))


def test_images_of_mixed_formats_and_sizes_are_one_field(tar, convert):
    ds = convert(tar({"a.jpg": JPEG, "b.PNG": as_file(PIXELS[:5, :7, 0]), "b.txt": b"late"}))
    assert ds.shapes("image").tolist() == [[12, 16, 3], [5, 7, 3]] and ds.column("txt") == [None, "late"]


def test_a_mask_is_known_by_its_name(tar, convert):
    ids = np.full((12, 16), 26001, "uint16")
    ds = convert(tar({"a.jpg": JPEG, "a.seg.png": as_file(ids)}), ignore=0)
    assert np.array_equal(ds[0]["mask"], ids) and ds.schema["mask"].ignore == 0


@pytest.mark.parametrize(
    ("member", "options"),
    [("mask.jpg", {"threshold": 128}), ("mask.png", {"remap": "255=1"}), ("mask.png", {"colors": "0,0,0 #ffffff"})],
)
def test_masks_follow_the_same_rules_as_in_pairs(tar, convert, member, options):
    ids = np.repeat([[0] * 8 + [1] * 8], 12, axis=0).astype(np.uint8)
    data = as_file(ids * 255, "JPEG" if member.endswith("jpg") else "PNG")
    assert np.array_equal(convert(tar({"a.jpg": JPEG, f"a.{member}": data}), **options)[0]["mask"], ids)


def test_options_for_masks_are_not_ignored_where_there_is_none(tar, convert):
    with pytest.raises(UsageError, match="--mask"):
        convert(tar({"a.jpg": JPEG, "a.outline.jpg": JPEG}), threshold=128)


def test_an_array_may_be_named_as_the_mask(tar, convert):
    np.save(array := io.BytesIO(), PIXELS[:, :, 0])
    ds = convert(tar({"a.jpg": JPEG, "a.seg.npy": array.getvalue()}), mask="seg.npy")
    assert np.array_equal(ds[0]["mask"], PIXELS[:, :, 0])


def test_names_with_dots_do_not_make_a_field_of_every_image(tar, convert):
    with pytest.raises(LayoutError, match="first dot"):
        convert(tar({f"{key}_jpg.rf.{key * 8}.jpg": JPEG for key in "abc"}))


def test_a_second_picture_of_unclear_role_names_the_options(tar, convert):
    tar({"a.jpg": JPEG, "a.png": MASK})
    with pytest.raises(InputError, match="--image or --mask"):
        convert()
    assert np.array_equal(convert(mask="png")[0]["mask"], PIXELS[:, :, 0])
    assert list(convert(image=["jpg", "png"]).schema) == ["image", "png"]


def test_junk_is_ignored_and_strays_are_counted(tar, convert):
    ds = convert(
        tar({"._a.png": b"?", "__MACOSX/a.png": b"?", "README": b"?", "../a.png": PNG, "__info__/x.json": b""})
    )
    assert list(ds.keys()) == ["a"] and ds.notes.counts == {"members of no sample, not converted": 2}


def test_splits_come_from_names_and_unlabelled_ones_convert(tar, convert):
    tar({"a.png": PNG, "a.cls": b"3"}, "pets-train-0000.tar")
    tar({"a.png": PNG}, "test/0000.tar")
    assert list(convert(split="test").schema) == ["image"] and convert()[0]["label"] == 3


def test_a_pattern_names_a_set_and_an_absent_tar_is_an_error(tar, convert):
    for number in 0, 1, 3:
        folder = tar({f"{number}.png": PNG}, f"x-{number:06}.tar").parent
    assert list(convert(f"{folder}/x-{{000000..000001}}.tar").keys()) == ["0", "1"]
    with pytest.raises(MissingFileError, match=r"x-000002\.tar"):
        convert(f"{folder}/x-{{000000..000003}}.tar")


@pytest.mark.parametrize(
    "broken", [{"b.png": PNG[:-30]}, {"b.cls": b"cat"}, {"b.json": b"{"}, {"b.txt": b"\xff"}, {"b.PNG": PNG}]
)
def test_a_broken_member_is_named_and_can_be_skipped(tar, convert, broken):
    tar({"a.png": PNG, "b.png": PNG} | broken)
    with pytest.raises(InputError, match=f"x-000000.tar.{next(iter(broken))}"):
        convert()
    assert list(convert(on_error="skip").keys()) == ["a"]


def test_a_cut_tar_is_named_and_can_be_skipped(tar, convert, tmp_path):
    tar({"a.png": PNG})
    cut = tar({"b.png": PNG, "c.png": PNG}, "x-000001.tar")
    cut.write_bytes(cut.read_bytes()[:2500])
    with pytest.raises(InputError, match=r"x-000001\.tar is cut short"):
        convert()
    assert not (tmp_path / "out/train/manifest.json").exists()
    assert list(convert(on_error="skip").keys()) == ["a"]


def test_items_hold_no_bytes_and_are_picklable(tar):
    module = registry.converter("webdataset")
    source = Source([tar({"a.png": PNG, "a.txt": b"x" * 50000})])
    packed = pickle.dumps(module.describe(source, module.Options()).splits["train"].items[0])
    assert len(packed) < 4000 and pickle.loads(packed).load() == {"txt": "x" * 50000}


def test_other_datasets_in_tars_are_not_recognised(tar):
    recognises = registry.converter("webdataset").recognises
    assert recognises(Source([tar({"a.png": PNG, "a.cls": b"1"})]))
    assert not recognises(Source([tar({"cat/a.png": PNG, "cat/b.png": PNG}, "pets.tar")]))
    assert not recognises(Source([tar({"a.jpg": JPEG, "a.xml": b"<annotation/>"}, "voc.tar")]))


def test_official_sample_equals_tarfile_and_pillow(samples, convert):
    path = samples / "webdataset_official/sample.tgz"
    ds = convert(path)
    with tarfile.open(path) as archive:
        assert 2 * len(ds) == len(archive.getnames())
        for sample in ds:
            assert sample["label"] == int(archive.extractfile(f"{sample['key']}.cls").read())
            file = io.BytesIO(archive.extractfile(f"{sample['key']}.png").read())
            assert np.array_equal(sample["image"][:, :, 0], PIL.Image.open(file))
    assert convert(path.with_name("compressed.tar"))["compressed/0001"]["txt"] == "hello\n"
    assert len(convert(path.with_name("mpdata.tar"))) == 100
