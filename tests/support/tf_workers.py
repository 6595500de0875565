"""Two TensorFlow workers, for test_tf_distributed.py. Each writes what it saw as JSON.

The run "first" reads two whole epochs, begins other datasets and is killed after six of their steps. The run "second"
resumes those.
"""

import itertools
import json
import multiprocessing.connection
import os
import signal
import sys
from pathlib import Path

import tensorflow as tf  # It runs nothing until it is used, so the workers can be forked from here.
from framework_data import PATIENCE

import shardrec as sr
import shardrec.tf
from shardrec.transforms import RandomCrop

source, folder = sys.argv[1], Path(sys.argv[2])
CROPS = {"shuffle": True, "transform": RandomCrop(4, 4)}
context = multiprocessing.get_context("fork")


def two_epochs(strategy, ds):
    @tf.function
    def step(batch):
        numbers = strategy.run(lambda batch: batch["number"][batch["valid"]], [batch])
        return numbers, strategy.reduce("SUM", strategy.run(tf.reduce_sum, [numbers]), axis=None)

    data = strategy.distribute_datasets_from_function(sr.tf.input_fn(ds, 4, shuffle=True))
    return [[[value.numpy().tolist() for value in step(batch)] for batch in data] for _ in range(2)]


def six_steps(batches):
    return [
        [batch["number"].numpy().tolist(), batch["source_mapping"].numpy().tolist()]
        for batch in itertools.islice(batches, 6)
    ]


def work(run, index, ports, finished):
    cluster = {"worker": [f"127.0.0.1:{port}" for port in ports]}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
    strategy, ds = tf.distribute.MultiWorkerMirroredStrategy(), sr.open(source)
    report = {"epochs": two_epochs(strategy, ds)} if run == "first" else {}

    own = iter(sr.tf.dataset(ds, 2, rank=index, world_size=2, **CROPS).repeat())
    done = tf.Variable(0)
    checkpoint, path = tf.train.Checkpoint(own=own, done=done), str(folder / f"checkpoint-{index}")
    if run == "second":
        checkpoint.read(path).assert_consumed()
    input_fn = sr.tf.input_fn(ds, 4, repeat=True, start_step=int(done), **CROPS)
    steps = strategy.distribute_datasets_from_function(input_fn)
    distributed = (strategy.experimental_local_results(step)[0] for step in steps)
    report |= {"checkpoint": six_steps(own), "start_step": six_steps(distributed)}
    done.assign_add(6)
    checkpoint.write(path)

    (folder / f"{run}-{index}.json").write_text(json.dumps(report))
    finished.wait(PATIENCE)
    os.kill(os.getpid(), signal.SIGKILL)


signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
for run, ports in {"first": [20000, 20001], "second": [20002, 20003]}.items():
    finished = context.Barrier(2)
    workers = [context.Process(target=work, args=[run, index, ports, finished]) for index in range(2)]
    for worker in workers:
        worker.start()
    try:
        multiprocessing.connection.wait([worker.sentinel for worker in workers])
    finally:
        for worker in workers:
            worker.kill()
