"""TensorFlow's workers, as real processes on the loopback interface."""

import json
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from framework_data import numbered
from processes import run_together

import shardrec as sr
from shardrec.transforms import RandomCrop

SCRIPT = Path(__file__).parents[1] / "support/tf_workers.py"


@cache
def private_network():
    """A command prefix. TensorFlow's servers listen on every interface, so this gives them only loopback."""
    prefix = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    return prefix if shutil.which("unshare") and not subprocess.run([*prefix, "true"]).returncode else None


def run_in_private(*command):
    if not private_network():
        pytest.skip("this system cannot make a network namespace")
    run_together([*private_network(), *command])


@pytest.fixture(scope="module")
def thirteen(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("thirteen"), 13)


def assert_two_whole_epochs(ranks):
    """Each rank reports, for each step of each epoch, its numbers and the sum of all ranks' numbers."""
    orders = []
    for first, second in zip(*ranks, strict=True):
        assert len(first) == len(second) == 4
        for (mine, total), (theirs, their_total) in zip(first, second):
            assert total == their_total == sum(mine + theirs)
        orders.append([number for numbers, _ in first + second for number in numbers])
    assert [sorted(order) for order in orders] == [list(range(13))] * 2
    assert orders[0] != orders[1]


@pytest.fixture(scope="module")
def reports(thirteen, tmp_path_factory):
    """Each worker's report of the run that was killed, and of the one that resumed it."""
    folder = tmp_path_factory.mktemp("workers")
    run_in_private(sys.executable, SCRIPT, thirteen.path, folder)
    return [[json.loads((folder / f"{run}-{index}.json").read_text()) for run in ("first", "second")] for index in "01"]


def test_tensorflow_workers_finish_an_uneven_dataset_with_each_sample_once(reports):
    assert_two_whole_epochs([first["epochs"] for first, _ in reports])


@pytest.mark.parametrize("way", ["checkpoint", "start_step"])
def test_workers_that_are_killed_in_mid_epoch_see_the_batches_of_an_uninterrupted_run(reports, thirteen, way):
    for rank, (before, after) in enumerate(reports):
        loader = sr.Loader(thirteen, 2, shuffle=True, transform=RandomCrop(4, 4), rank=rank, world_size=2)
        whole = [[batch["number"].tolist(), batch["source_mapping"].tolist()] for _ in range(3) for batch in loader]
        assert (before[way], after[way]) == (whole[:6], whole[6:])
