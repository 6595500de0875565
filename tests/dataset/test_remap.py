"""Other classes as a view, and joining datasets whose classes differ."""

import pickle

import numpy as np
import pytest
from builders import as_file, assert_same, by_pillow, photo, regions, written

import shardrec
from shardrec.transforms import Mosaic, MultiView, RandomCrop, RandomFlip, Resize

NAMES = ["car", "kite", "bus", "person"]
MAPPING = {"car": "vehicle", "bus": "vehicle", "kite": None}
NEW = {0: 0, 2: 0, 3: 1}  # What that mapping makes of each label.


def schema(names, **options):
    return {
        "image": shardrec.Image(),
        "mask": shardrec.Mask(names, ignore=255, **options),
        "boxes": shardrec.Boxes(),
        "labels": shardrec.Labels(names),
        "masks": shardrec.InstanceMasks(),
        "points": shardrec.Keypoints(list("abcdef")),
        "crowd": shardrec.Array("bool", of="boxes"),
        "extra": shardrec.Json(of="boxes"),
        "label": shardrec.Label(names),
        "tags": shardrec.Labels(names, of=None),
    }


def sample(number, objects=None):
    objects = [(number + i) % 4 for i in range(number % 5)] if objects is None else objects
    mask = regions(70, 90, 4, seed=number)
    mask[:3] = 255
    return {
        "key": f"k{number}",
        "image": photo(70, 90, seed=number),
        "mask": mask,
        "boxes": np.reshape([[10 * label, 5, 10 * label + 30, 60] for label in objects], (-1, 4)),
        "labels": objects,
        "masks": [[[10 * label, 5, 10 * label + 30, 5, 10 * label, 60]] for label in objects],
        "points": np.reshape([[[10 * label + 1, 9, 2]] * 6 for label in objects], (-1, 6, 3)),
        "crowd": [label == 2 for label in objects],
        "extra": [{"was": label} for label in objects],
        "label": number % 4,
        "tags": [0, 1, 2, 3][: number % 5],
    }


def by_hand(number):
    kept = [label for label in sample(number)["labels"] if label in NEW]
    values, table = sample(number, kept), np.full(256, 255, np.uint8)
    table[list(NEW)] = list(NEW.values())
    tags = list(dict.fromkeys(NEW[tag] for tag in values["tags"] if tag in NEW))
    labels = {"labels": [NEW[label] for label in kept], "label": NEW[values["label"]], "tags": tags}
    return values | labels | {"mask": table[values["mask"]]}


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return written(tmp_path_factory.mktemp("all"), schema(NAMES), map(sample, range(12)))


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    samples = [by_hand(number) for number in range(12) if number % 4 != 1]
    return written(tmp_path_factory.mktemp("expected"), schema(["vehicle", "person"]), samples)


@pytest.fixture(params=["at once", "in steps"])
def view(request, ds):
    steps = [MAPPING] if request.param == "at once" else [{"bus": "car"}, {1: None}, {"car": "vehicle"}]
    for mapping in steps:
        for name in "mask", "labels", "label", "tags":
            ds = ds.remap(name, mapping)
    return ds


def test_view_equals_a_dataset_written_with_those_classes(view, expected, tmp_path):
    for same in view, pickle.loads(pickle.dumps(view)), view.save(tmp_path):
        assert same.schema == expected.schema
        for found, wanted in zip(same, expected, strict=True):
            assert_same(found, wanted)
        for name in "mask", "labels", "label", "tags":
            assert_same(vars(same.class_counts(name)), vars(expected.class_counts(name)))
        assert [same.outlines(i) for i in range(len(same))] == [expected.outlines(i) for i in range(len(same))]


@pytest.mark.parametrize(
    "transform",
    [
        None,
        [Resize(50, 120), RandomFlip()],
        RandomCrop(80, 40, max_class_share=0.6),
        RandomCrop(20, holds_object=True),
        Mosaic(64),
        MultiView([RandomCrop(30)], [Resize(20, 20)]),
    ],
)
def test_batches_equal_those_of_that_dataset(view, expected, transform):
    loaders = (shardrec.Loader(each, 4, shuffle=True, transform=transform) for each in (view, expected))
    for found, wanted in zip(*loaders, strict=True):
        assert_same(found, wanted)


def test_dropping_twice_leaves_the_right_objects(ds):
    found = ds.remap("labels", {"car": None}).remap("labels", {"bus": None})["k4"]
    assert (found["labels"].tolist(), found["extra"]) == ([0, 1], [{"was": 1}, {"was": 3}])


@pytest.mark.parametrize("codec", ["auto", "keep"])
@pytest.mark.parametrize("side", [8, 80])
def test_class_zero_can_be_ignored_as_in_ade20k(tmp_path, codec, side):
    masks = [regions(side, side, 4, seed=number) for number in range(6)]
    field = shardrec.Mask(["other", "wall", "sky", "tree"], codec=codec)
    view = written(tmp_path, {"mask": field}, [{"mask": as_file(mask)} for mask in masks]).remap("mask", {0: None})
    assert (view.schema["mask"].names, view.schema["mask"].ignore) == (("wall", "sky", "tree"), 255)
    wanted = np.stack(masks) - np.uint8(1)  # 0 wraps round to 255.
    np.testing.assert_array_equal(next(iter(shardrec.Loader(view, 6)))["mask"], wanted)
    np.testing.assert_array_equal(by_pillow(view.encoded(2, "mask")), wanted[2])


@pytest.mark.parametrize(
    "field, ids, mapping, ignore, wanted",
    [
        (shardrec.Mask(), [0, 7, 8, 9], {0: None, 7: 0, 8: 1}, 255, [255, 0, 1, 9]),
        (shardrec.Mask(ignore=0), [0, 7, 8], {0: None, 7: 0, 8: 1}, 255, [255, 0, 1]),
        (shardrec.Mask(ignore=255), [0, 1, 255], {255: 0}, 255, [0, 1, 0]),
        (shardrec.Mask(ignore=255), [0, 7, 255], {0: 255, 7: 0}, 255, [255, 0, 255]),
        (shardrec.Mask(list("abc"), ignore=0), [0, 1, 2], {"a": "b"}, 255, [0, 0, 1]),
        (shardrec.Mask(list("abc"), ignore=0), [0, 1, 2], {"b": "a"}, 0, [0, 0, 1]),
        (shardrec.Mask(list("abc"), ignore=0), [0, 1, 2], {"a": None}, 255, [255, 0, 1]),
        (shardrec.Mask(list("abc"), ignore=2), [0, 1, 2], {"a": None}, 1, [1, 0, 1]),
        (shardrec.Mask(list("abc"), ignore=-1, dtype="int16"), [0, 2, -1], {"a": None}, -1, [-1, 1, -1]),
    ],
)
def test_ignored_pixels_stay_ignored(tmp_path, field, ids, mapping, ignore, wanted):
    view = written(tmp_path, {"mask": field}, [{"mask": np.array([ids])}]).remap("mask", mapping)
    assert (view.schema["mask"].ignore, view[0]["mask"].tolist()) == (ignore, [wanted])


def test_class_never_becomes_ignored_by_its_number_alone(tmp_path):
    ds = written(tmp_path, {"mask": shardrec.Mask(ignore=0)}, [{"mask": np.array([[0, 7]])}])
    with pytest.raises(shardrec.UsageError, match="would become 0, which marks ignored"):
        ds.remap("mask", {7: 0})


@pytest.mark.parametrize("ignores", [(0, None), (None, 0), (0, 255), (255, 0), (0, 1), (0, 0)])
def test_joining_ignores_each_masks_own_pixels(tmp_path, ignores):
    fields = [shardrec.Mask(list("abc"), ignore=ignore) for ignore in ignores]
    parts = [written(tmp_path / str(n), {"mask": f}, [{"mask": np.array([[0, 1, 2]])}]) for n, f in enumerate(fields)]
    both = shardrec.concat(parts)
    for sample, ignore in zip(both, ignores):
        counted = [id for id in sample["mask"][0].tolist() if id != both.schema["mask"].ignore]
        assert counted == [id for id in range(3) if id != ignore]


def test_classes_keep_their_ids_through_merging_and_joining(tmp_path):
    first = written(tmp_path / "a", {"label": shardrec.Label(["bicycle", "dog"], ids=[2, 18])}, [{"label": 0}])
    second = written(tmp_path / "b", {"label": shardrec.Label(["cow", "dog"], ids=[0, 1])}, [{"label": 0}])
    assert first.remap("label", {"bicycle": "dog"}).schema["label"].ids == (18,)
    assert shardrec.concat([first, second], classes="union").schema["label"].ids == (2, 18, 19)


def test_names_give_the_order_and_classes_that_share_a_name_stay_apart(tmp_path):
    field = shardrec.Label(["crane", "cat", "crane", "dog"], ids=[10, 11, 12, 13])
    ds = written(tmp_path, {"label": field}, [{"label": label} for label in range(4)])
    view = ds.remap("label", {"cat": None})
    assert (view.schema["label"].ids, view.column("label").tolist()) == ((10, 12, 13), [0, 1, 2])
    view = ds.remap("label", {2: "machine"}, names=["dog", "machine", "cow", "cat", "crane"])
    assert view.column("label").tolist() == [4, 3, 1, 0]


@pytest.mark.parametrize(
    "name, mapping, options, words",
    [
        ("labels", {"truck": "car"}, {}, "no class 'truck'"),
        ("labels", {"car": 3}, {}, "a name or None"),
        ("labels", dict.fromkeys(NAMES), {}, "no class is left"),
        ("labels", {}, {"names": ["car"]}, "lacks 'kite', 'bus', 'person'"),
        ("image", {}, {}, "only a Label"),
    ],
)
def test_mapping_that_cannot_be_meant_is_refused(ds, name, mapping, options, words):
    with pytest.raises(shardrec.UsageError, match=f"field '{name}'.*{words}"):
        ds.remap(name, mapping, **options)


def named(ds):
    """Each sample's classes by name, which joining must not change."""
    names = {name: [*ds.schema[name].names, *["ignored"] * 256] for name in ("mask", "labels")}
    return [{name: np.take(table, each[name]).tolist() for name, table in names.items()} for each in ds]


def test_concat_matches_classes_by_name(ds, tmp_path):
    other = written(tmp_path, schema(NAMES[::-1], ids=[4, 3, 2, 1]), map(sample, range(20, 25)))
    both = shardrec.concat([ds, other])
    assert both.schema == ds.schema
    assert named(both) == named(ds) + named(other)
    assert len(both.containing("car", field="label")) == 3 + 1


def test_union_joins_different_tables_and_ignores(tmp_path):
    def dataset(name, names, ignore):
        fields = {"mask": shardrec.Mask(names, ignore=ignore), "labels": shardrec.Labels(names, of=None)}
        return written(tmp_path / name, fields, [{"mask": np.array([[0, 1, ignore]]), "labels": [1, 0]}])

    first, second = dataset("a", ["road", "car"], 2), dataset("b", ["sky", "road"], 200)
    with pytest.raises(shardrec.UsageError, match=r"not all have 'sky'.*\n.*classes='union'"):
        shardrec.concat([first, second])
    both = shardrec.concat([first, second], classes="union")
    assert (both.schema["mask"].names, both.schema["mask"].ignore) == (("road", "car", "sky"), 255)
    assert [each["mask"].tolist() for each in both] == [[[0, 1, 255]], [[2, 0, 255]]]
    assert named(both) == named(first) + named(second)
