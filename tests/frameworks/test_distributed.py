"""Real processes on the loopback interface."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest
import torch
from framework_data import PATIENCE, numbered

import shardrec as sr

EXAMPLES = Path(__file__).parents[2] / "examples"
ENVIRONMENT = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "OMP_NUM_THREADS": "1"}


@cache
def private_network():
    """A command prefix. TensorFlow's and torchrun's servers listen on every interface, so give them only loopback."""
    prefix = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    return prefix if shutil.which("unshare") and not subprocess.run([*prefix, "true"]).returncode else None


def run_together(*commands):
    """What each printed."""
    with ExitStack() as stack:
        processes = []
        for command in commands:
            process = subprocess.Popen(command, env=os.environ | ENVIRONMENT, stdout=subprocess.PIPE, text=True)
            processes.append(stack.enter_context(process))
            stack.callback(process.terminate)
        outputs = [process.communicate(timeout=PATIENCE)[0] for process in processes]
    assert [process.returncode for process in processes] == [0] * len(commands)
    return outputs


def run_in_private(*command):
    if not private_network():
        pytest.skip("this system cannot make a network namespace")
    return run_together([*private_network(), *map(str, command)])[0]


@pytest.fixture(scope="module")
def thirteen(tmp_path_factory):
    """In global batches of 4, the last step has nothing for the second rank."""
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


GLOO = """
import json, sys
import torch.distributed as dist
import shardrec, shardrec.torch

dist.init_process_group("gloo", init_method=sys.argv[2], rank=int(sys.argv[3]), world_size=2)
loader = shardrec.torch.loader(shardrec.open(sys.argv[1]), 2, shuffle=True)

def step(batch):
    numbers = batch["number"][batch["valid"]]
    dist.all_reduce(total := numbers.sum())
    return numbers.tolist(), int(total)

print(json.dumps([[step(batch) for batch in loader] for epoch in range(2)]))
dist.barrier()
dist.destroy_process_group()
"""


def test_gloo_ranks_finish_an_uneven_dataset_with_each_sample_once(thirteen, tmp_path):
    meeting = (tmp_path / "meeting").as_uri()
    outputs = run_together(*([sys.executable, "-c", GLOO, thirteen.path, meeting, rank] for rank in "01"))
    assert_two_whole_epochs([json.loads(output.splitlines()[-1]) for output in outputs])


def test_the_detection_example_resumes_exactly_and_evaluates_each_image_once(tmp_path):
    subprocess.run([sys.executable, EXAMPLES / "scenes.py", tmp_path], check=True, timeout=PATIENCE)

    def train(checkpoint, *options):
        torchrun = sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"
        return run_in_private(*torchrun, EXAMPLES / "detection_torchrun.py", tmp_path, tmp_path / checkpoint, *options)

    whole = train("whole.pt").splitlines()[-1]
    train("resumed.pt", "--stop-after=23")
    resumed = train("resumed.pt").splitlines()
    assert resumed[-2:] == ["Resuming at epoch 1, step 8", whole]  # Saved after 20 steps, at 12 to the epoch.
    weights = [torch.load(tmp_path / name)["model"] for name in ("resumed.pt", "whole.pt")]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    images, objects, _, correct = (int(part.split()[0]) for part in whole.split(", "))
    val = sr.open(tmp_path / "val")
    assert (images, objects) == (11, sum(len(sample["boxes"]) for sample in val))
    assert correct > objects / 4


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("WORLD_SIZE", "2"),
        ("SLURM_STEP_NUM_TASKS", "8"),
        ("OMPI_COMM_WORLD_SIZE", "4"),
        ("TF_CONFIG", '{"cluster": {"chief": ["127.0.0.1:1"], "worker": ["127.0.0.1:2"]}}'),
    ],
)
def test_one_of_several_processes_never_assumes_it_is_alone(thirteen, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(sr.UsageError, match=f"{name}.* shows several processes"):
        sr.Loader(thirteen)
    assert len(sr.Loader(thirteen, rank=1, world_size=2)) == 7
    assert len(sr.Loader(thirteen, world_size=1)) == 13


@pytest.mark.parametrize("options", [{"rank": 0}, {"rank": 2, "world_size": 2}, {"rank": "0", "world_size": "2"}])
def test_a_rank_must_be_one_of_the_world(thirteen, options):
    with pytest.raises(sr.UsageError, match="rank"):
        sr.Loader(thirteen, **options)
