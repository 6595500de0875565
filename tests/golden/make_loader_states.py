"""Prints loader states for the golden datasets, each with the samples that had been delivered when it was saved.

loader_states.json holds what version 0.1.0 printed. It stands for people's checkpoints, so never renew it.
"""

import json
from pathlib import Path

import shardrec
from shardrec.transforms import RandomCrop, RandomFlip, RandomResizedCrop, RandomScale, ResizeShortest

GOLDEN = Path(__file__).parent

# For each name: the dataset, its view, the global batch size, the number of ranks, and the other options.
CASES = {
    "shuffled": ("history", slice(9), 4, 2, {"shuffle": True, "seed": 7}),
    "in order": ("history", slice(None), 4, 4, {"transform": [RandomResizedCrop(4, 4), RandomFlip()]}),
    "chosen rows": ("history", [8, 0, 3, 5, 2, 9, 4], 6, 3, {"shuffle": True, "transform": RandomCrop(3, 3)}),
    "padded": ("history", slice(9), 4, 2, {"shuffle": True, "tail": "pad"}),
    "dropped": ("history", slice(9), 4, 2, {"shuffle": True, "tail": "drop", "buckets": [0.7]}),
    "buckets": ("history", slice(9), 4, 2, {"shuffle": True, "buckets": 2, "transform": ResizeShortest([8, 12])}),
    "weights": ("history", slice(None), 4, 2, {"weights": list(range(10)), "epoch_size": 13}),
    "budget": ("history", slice(None), 8, 2, {"shuffle": True, "max_pixels": 200, "pad_multiple": 2}),
    "scaled budget": (
        *("history", slice(None), 8, 2),
        {"shuffle": True, "max_pixels": 900, "transform": [RandomScale(0.5, 2), ResizeShortest(10)]},
    ),
}


def loaders(name, world_size=None):
    """One loader for each rank."""
    dataset, view, global_batch_size, usual_world_size, options = CASES[name]
    ds, world_size = shardrec.open(GOLDEN / dataset).select("image")[view], world_size or usual_world_size
    size = global_batch_size // world_size
    return [shardrec.Loader(ds, size, rank=rank, world_size=world_size, **options) for rank in range(world_size)]


def keys(batches):
    return [key for batch in batches for key, valid in zip(batch["key"], batch["valid"]) if valid]


def record(name):
    """The state after each step of the second epoch, and the keys of that step."""
    ranks = loaders(name)
    for loader in ranks:
        list(loader)
    return [{"keys": keys(batches), "state": ranks[0].state_dict()} for batches in zip(*ranks)]


if __name__ == "__main__":
    cases = (f'"{name}": [\n' + ",\n".join(map(json.dumps, record(name))) + "\n]" for name in CASES)
    print("{\n" + ",\n".join(cases) + "\n}")
