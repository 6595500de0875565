"""NVIDIA DALI decodes the stored JPEG files, in the order that a Loader plans.

python examples/scenes.py out
python examples/dali_external_source.py out/train [--cpu]
"""

import argparse

import numpy as np
from nvidia.dali import fn, pipeline_def, types

import shardrec


def build(ds, loader, cpu):
    """A pipeline of images and their positions in `ds`. The loader only plans, so it decodes nothing."""
    sampler = loader.batch_sampler()

    def epoch():
        for positions in sampler:
            files = [np.frombuffer(ds.encoded(position, "image", exact=True), np.uint8) for position in positions]
            yield files, np.array(positions)

    @pipeline_def(batch_size=loader.batch_size, num_threads=4, device_id=None if cpu else 0)
    def pipeline():
        files, positions = fn.external_source(epoch, num_outputs=2, cycle="raise")
        images = fn.decoders.image(files, device="cpu" if cpu else "mixed", output_type=types.RGB)
        return fn.random_resized_crop(images, size=(224, 224)), positions

    return pipeline()


def batches(pipeline):
    """One epoch."""
    try:
        while True:
            yield pipeline.run()
    except StopIteration:
        pipeline.reset()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("--cpu", action="store_true", help="decode without a GPU")
    args = parser.parse_args()

    ds = shardrec.open(args.dataset).select("image")
    pipeline = build(ds, shardrec.Loader(ds, batch_size=10, shuffle=True), args.cpu)
    for epoch in range(2):
        for images, positions in batches(pipeline):
            print(f"epoch {epoch}: {images.as_tensor().shape()} of samples {positions.as_array().tolist()}")
