"""Keras, a plain JAX loop and Grain in two real processes on the loopback interface, with 13 samples in steps of 4."""

import functools
import json
import socket
import sys
from pathlib import Path

import pytest
from framework_data import numbered
from keras_models import CLASSES, LOGITS, painted_dataset, scored_dataset
from processes import run_together

import shardrec as sr
from shardrec.transforms import RandomCrop

SCRIPT = Path(__file__).parents[1] / "support/keras_rank.py"
WITHOUT_TENSORFLOW = """
import os, runpy, sys
sys.modules["tensorflow"] = None
del sys.argv[0]
sys.path.insert(0, os.path.dirname(sys.argv[0]))
runpy.run_path(sys.argv[0])
"""
BACKENDS = pytest.mark.parametrize("backend", ["jax", "torch"])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """For a back end, each rank's report of the run that was killed, and of the one that resumed it."""

    @functools.cache
    def reports(backend):
        folder, found = tmp_path_factory.mktemp(backend), {}
        numbered(folder / "thirteen", 13), scored_dataset(folder / "scored"), painted_dataset(folder / "painted", 7)
        for run in "first", "second":
            port = free_port()
            commands = [[sys.executable, "-c", WITHOUT_TENSORFLOW, SCRIPT, folder, run, rank, port] for rank in "01"]
            if (backend, run) == ("jax", "first"):
                del commands[0][1:3]  # This one also tries tf.data.
            run_together(*commands, KERAS_BACKEND=backend)
            found[run] = [json.loads((folder / f"{run}-{rank}.json").read_text()) for rank in "01"]
        return found

    return reports


def assert_two_whole_epochs(steps):
    epochs = [[number for step in half for number in step if number >= 0] for half in (steps[:4], steps[4:])]
    assert len(steps) == 8
    assert [sorted(epoch) for epoch in epochs] == [list(range(13))] * 2
    assert epochs[0] != epochs[1]


@BACKENDS
def test_fit_sees_each_sample_once_an_epoch_in_equal_steps(reports, backend):
    first, second = (report["seen"] for report in reports(backend)["first"])
    # JAX shows each process the whole of a step, and PyTorch only its own part.
    assert_two_whole_epochs(first if backend == "jax" else [a + b for a, b in zip(first, second, strict=True)])


@BACKENDS
def test_a_run_that_is_killed_in_mid_epoch_ends_with_the_weights_of_an_uninterrupted_one(reports, backend):
    whole, resumed = ([report["weights"] for report in reports(backend)[run]] for run in ("first", "second"))
    assert resumed == whole == [whole[0]] * 2


@BACKENDS
def test_evaluation_is_exact_and_a_perfect_model_scores_1(reports, backend):
    for report in reports(backend)["first"]:
        assert report["accuracy"] == pytest.approx((LOGITS.argmax(axis=1) == CLASSES).mean())
        assert report["perfect"] == [1.0, 1.0]


def test_a_plain_jax_loop_sees_each_sample_once_an_epoch(reports):
    first, second = (report["loop"] for report in reports("jax")["first"])
    assert first == second
    assert_two_whole_epochs(first)


@pytest.mark.parametrize("loop", ["jax", "grain"])
def test_a_loop_that_is_killed_in_mid_epoch_sees_the_batches_of_an_uninterrupted_one(reports, tmp_path, loop):
    ds = numbered(tmp_path, 13)
    for rank, (before, after) in enumerate(zip(reports("jax")["first"], reports("jax")["second"])):
        loader = sr.Loader(ds, 2, shuffle=True, transform=RandomCrop(4, 4), rank=rank, world_size=2)
        whole = [[batch["number"].tolist(), batch["source_mapping"].tolist()] for _ in range(3) for batch in loader]
        assert (before[loop], after[loop]) == (whole[:6], whole[6:])


def test_what_jax_would_get_wrong_is_refused_with_the_right_way_named(reports):
    hints = "weighted_metrics=", "pad_to", "shardrec.keras.dataset", "shardrec.keras.dataset"
    for message, hint in zip(reports("jax")["first"][0]["refusals"], hints, strict=True):
        assert hint in message
