"""The manual's PyTorch sections and the detection example, on two processes."""

import os
import re
import runpy
import sys
from pathlib import Path

import pytest
import torch
from torch_ranks import on_ranks

import shardrec as sr

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    runpy.run_path(ROOT / "examples/scenes.py")["write_datasets"](folder / "out")
    return folder


def run_the_manual(rank, folder):
    os.chdir(folder)
    rank.join()
    page = (ROOT / "docs/frameworks.md").read_text(encoding="utf-8").partition("\n## PyTorch\n")[2]
    page = page.replace("lightning.Trainer(", "lightning.Trainer(devices=2, strategy='ddp', ")
    page = page.replace('open("out/train")', 'open("out/val")').replace('"run",', '"run", use_cpu=True,')
    names = {"__name__": "__main__"}
    for block in re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        exec(block, names)
    rank.note("steps", names["trainer"].state.global_step)


def test_the_manual_runs_on_two_processes(scenes):
    assert on_ranks(run_the_manual, scenes) == [{"steps": [2]}] * 2  # Eleven samples, in global batches of eight.


def run_the_detection_example(rank, *arguments):
    rank.join()
    torch.distributed.init_process_group = lambda backend: None
    sys.argv = ["detection_torchrun.py", *map(str, arguments)]
    names = {"print": lambda line: rank.note("line", line)}
    runpy.run_path(ROOT / "examples/detection_torchrun.py", names, "__main__")


def test_the_detection_example_resumes_exactly_and_evaluates_each_image_once(scenes, tmp_path):
    def train(checkpoint, *options):
        return on_ranks(run_the_detection_example, scenes / "out", tmp_path / checkpoint, *options)[0].get("line")

    (whole,) = train("whole.pt")
    train("resumed.pt", "--stop-after=23")
    assert train("resumed.pt") == ["Resuming at epoch 1, step 8", whole]  # Saved after 20 steps, at 12 to the epoch.
    weights = [torch.load(tmp_path / name)["model"] for name in ("resumed.pt", "whole.pt")]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    images, objects, _, correct = (int(part.split()[0]) for part in whole.split(", "))
    assert (images, objects) == (11, sum(len(sample["boxes"]) for sample in sr.open(scenes / "out/val")))
    assert correct > objects / 4
