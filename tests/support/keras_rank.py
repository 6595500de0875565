"""One of two processes that train with Keras, for test_keras_distributed.py. It writes what it saw as JSON.

The run "first" checks many things and is then killed in mid-epoch. The run "second" resumes it.
"""

import itertools
import json
import os
import sys
from pathlib import Path

import keras
import numpy as np
from keras_models import Killer, Recorder, classifier, mean_iou, segmenter

import shardrec as sr
import shardrec.keras
from shardrec.transforms import RandomCrop

folder, run, rank, port = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), sys.argv[4]
thirteen, scored, painted = (sr.open(folder / name) for name in ("thirteen", "scored", "painted"))
on_jax, report = keras.config.backend() == "jax", {}

if on_jax:
    import grain
    import jax

    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(address, 2, rank, [0], "deactivate", coordinator_bind_address=address)
    keras.distribution.set_distribution(keras.distribution.DataParallel())
else:
    import torch

    torch.distributed.init_process_group("gloo", (folder / f"meeting-{run}").as_uri(), rank=rank, world_size=2)


def refusal(action):
    try:
        action()
    except sr.UsageError as error:
        return str(error)


def crops():
    return sr.keras.dataset(thirteen, 2, x="image", y="number", shuffle=True, transform=RandomCrop(4, 4))


def train(name, *callbacks):
    model, data = Recorder(13), crops()
    if rank == 1:
        next(iter(data))
    checkpoint = sr.keras.Checkpoint(folder / name, model, data, every=2)
    model.fit(data, epochs=3, initial_epoch=checkpoint.epoch, verbose=0, callbacks=[checkpoint, *callbacks])
    return [np.asarray(keras.ops.convert_to_numpy(weight)).tolist() for weight in model.trainable_weights]


def plain_jax_loop():
    """For each step, the numbers of both processes' samples."""
    mesh = jax.sharding.Mesh(jax.devices(), "batch")
    sharding, everywhere = (jax.NamedSharding(mesh, jax.P(*axes)) for axes in (["batch"], []))
    gathered = jax.jit(lambda batch: jax.numpy.where(batch["valid"], batch["number"], -1), out_shardings=everywhere)
    steps = sr.Loader(thirteen, 2, shuffle=True, tail="pad").steps(epochs=2)
    return [gathered(jax.make_array_from_process_local_data(sharding, batch)).tolist() for batch in steps]


def resumable_loops():
    """The crops that a JAX loop and Grain give this process. In the first run both are left in mid-epoch."""
    steps, file = sr.Loader(thirteen, 2, shuffle=True, transform=RandomCrop(4, 4)).steps(3), folder / f"loops-{rank}"
    saved = json.loads(file.read_text()) if run == "second" else {"done": 0}
    loops = {"jax": map(jax.device_put, steps[saved["done"] :]), "grain": iter(grain.MapDataset.source(steps))}
    if run == "second":
        loops["grain"].set_state(saved["grain"])
    for name, batches in loops.items():
        taken = batches if run == "second" else itertools.islice(batches, 6)
        report[name] = [[batch["number"].tolist(), batch["source_mapping"].tolist()] for batch in taken]
    file.write_text(json.dumps({"done": len(report["jax"]), "grain": loops["grain"].get_state()}))
    return loops


def finish():
    (folder / f"{run}-{rank}.json").write_text(json.dumps(report))
    if on_jax:
        jax.distributed.shutdown()
    else:
        torch.distributed.barrier()
    os._exit(0)


if on_jax:
    open_loops = resumable_loops()  # They are still reading ahead when the process is killed.
if run == "second":
    report["weights"] = train("killed")
    finish()

model = Recorder(13)
model.fit(crops(), epochs=2, verbose=0)
report["seen"] = model.seen()
report["weights"] = train("whole")
labels = sr.keras.dataset(scored, 2, x="logits", y="label")
report["accuracy"] = classifier(weighted_metrics=["accuracy"]).evaluate(labels, verbose=0)[1]
frames = sr.keras.dataset(painted, 3, x="image", y="mask", pad_to=(20, 20))
report["perfect"] = segmenter(weighted_metrics=["accuracy", mean_iou()]).evaluate(frames, verbose=0)[1:]
if on_jax:
    report["loop"] = plain_jax_loop()
    report["refusals"] = [
        refusal(lambda: classifier(metrics=["accuracy"]).evaluate(labels, verbose=0)),
        refusal(lambda: sr.keras.dataset(painted, 3, x="image", y="mask")),
    ]
if on_jax and rank == 0:
    import shardrec.tf

    report["refusals"].append(refusal(lambda: sr.tf.dataset(thirteen, 2, x="image", rank=rank, world_size=2)))
    with keras.distribution.DataParallel(auto_shard_dataset=False).scope():
        made_earlier = sr.tf.dataset(thirteen, 2, x="image", y="number")
    report["refusals"].append(refusal(lambda: model.fit(made_earlier, shuffle=False, verbose=0)))
train("killed", Killer(1, 3, finish))
