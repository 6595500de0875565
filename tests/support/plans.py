"""What the tests of a loader's epochs and states share."""

from builders import photo, written
from hypothesis import strategies as st

from shardrec import Image, Label

PLANS = st.fixed_dictionaries(
    {
        "batch_size": st.integers(1, 6),
        "world_size": st.integers(1, 4),
        "shuffle": st.booleans(),
        "tail": st.sampled_from(["short", "pad", "drop"]),
        "buckets": st.sampled_from([None, 2, 4]),
    }
)


def of_mixed_sizes(path):
    """Twenty-three images, each labelled with its position."""
    samples = ({"image": photo(20 + i * 7 % 30, 20 + i * 11 % 40, seed=i), "label": i} for i in range(23))
    return written(path, {"image": Image(), "label": Label()}, samples)


def order(batches):
    return [position for batch in batches for position in batch["index"].tolist()]
