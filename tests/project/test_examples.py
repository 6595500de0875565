"""The examples, run as written. test_torch_trainers.py runs the one that needs torchrun."""

import inspect
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import shardrec as sr

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run(monkeypatch, capsys):
    """In this process, which spares each example the import of TensorFlow."""

    def run(name, *arguments):
        monkeypatch.syspath_prepend(ROOT / "examples")
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    out = tmp_path_factory.mktemp("scenes") / "out"
    runpy.run_path(str(ROOT / "examples/scenes.py"))["write_datasets"](out, train=24, val=5)
    return out


def mean_iou(output):
    return float(re.search(r"mean IoU (\S+)", output)[1])


def test_the_scenes_boxes_are_tight_around_what_their_masks_show(scenes):
    ds = sr.open(scenes / "train")
    assert len(np.unique(ds.shapes("image"), axis=0)) == 5
    objects = [(s["mask"], box, label) for s in ds for box, label in zip(s["boxes"].astype(int), s["labels"])]
    assert len(objects) > 20
    for mask, (x0, y0, x1, y1), label in objects:
        shown = mask[y0:y1, x0:x1] == ds.schema["mask"].label(ds.schema["labels"].names[label])
        assert shown.any(axis=0).all() and shown.any(axis=1).all()


def test_the_demo_learns_and_can_be_run_twice(run, tmp_path):
    for _ in range(2):
        output = run("demo.py", tmp_path)
        assert "image (540, 1035, 3), mask (540, 1035)" in output
        assert mean_iou(output) > 0.7


def test_the_tfrecord_that_fails_to_reshape_gives_crops_once_converted(run, tmp_path):
    output = run("tfrecord_reshape.py", tmp_path)
    assert "Input to reshape is a tensor with 1676700 values, but the requested shape has 1920000" in output
    assert "[[800, 800, 3], [540, 1035, 3], [600, 900, 3], [800, 800, 3]]" in output
    assert output.count("crops (2, 400, 400, 3) (2, 400, 400)") == 2


def test_the_segmentation_example_learns(run, scenes):
    assert mean_iou(run("segmentation_keras.py", scenes, "--crop=128")) > 0.4


def test_every_recipe_is_short_and_gives_its_shape(run, scenes, tmp_path):
    output = run("recipes.py", scenes / "train", tmp_path)
    shapes = dict(re.findall(r"(\w+): float32 \((\d+, \d+), 3\)", output))
    assert min(map(int, shapes.pop("detectron2").split(", "))) in range(640, 801)
    assert list(shapes.values()) == ["512, 1024"] * 2 + ["224, 224"] * 3 + ["1024, 1024"] + ["640, 640"] * 3 + [
        "96, 96"
    ]
    assert len(list(tmp_path.glob("*.png"))) == 11
    recipes = runpy.run_path(str(ROOT / "examples/recipes.py"))["RECIPES"]
    assert max(len(inspect.getsourcelines(recipe)[0]) for recipe in recipes) <= 8
