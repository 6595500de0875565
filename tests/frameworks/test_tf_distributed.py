"""TensorFlow's workers, as real processes on the loopback interface."""

import json
import shutil
import subprocess
import sys
from functools import cache

import pytest
from framework_data import numbered
from processes import run_together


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


MULTI_WORKER = """
import json, multiprocessing.connection, os, pathlib, signal, sys

def work(index):
    cluster = {"worker": ["127.0.0.1:20000", "127.0.0.1:20001"]}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
    import tensorflow as tf
    import shardrec, shardrec.tf

    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    data = strategy.distribute_datasets_from_function(shardrec.tf.input_fn(shardrec.open(sys.argv[1]), 4, shuffle=True))

    @tf.function
    def step(batch):
        numbers = strategy.run(lambda batch: batch["number"][batch["valid"]], [batch])
        return numbers, strategy.reduce("SUM", strategy.run(tf.reduce_sum, [numbers]), axis=None)

    epochs = [[[value.numpy().tolist() for value in step(batch)] for batch in data] for epoch in range(2)]
    pathlib.Path(sys.argv[2], f"{index}.json").write_text(json.dumps(epochs))
    finished.wait()

context = multiprocessing.get_context("fork")
finished = context.Barrier(2)
workers = [context.Process(target=work, args=[index]) for index in range(2)]
for worker in workers:
    worker.start()
signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
try:
    multiprocessing.connection.wait([worker.sentinel for worker in workers])
finally:
    for worker in workers:
        worker.kill()
"""


def test_tensorflow_workers_finish_an_uneven_dataset_with_each_sample_once(thirteen, tmp_path):
    run_in_private(sys.executable, "-c", MULTI_WORKER, thirteen.path, tmp_path)
    assert_two_whole_epochs([json.loads((tmp_path / f"{index}.json").read_text()) for index in range(2)])
