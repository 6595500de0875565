import json
import math
import pickle
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from shardrec import draws
from shardrec.errors import UsageError
from shardrec.loader import plan as planning

GAMMA = 0x9E3779B97F4A7C15


class Plan(planning.Plan):
    """A plan that remembers its options, for the tests to read and vary."""

    def __init__(self, size, batch_size, world_size=1, **options):
        super().__init__(size, batch_size, world_size, **options)
        self.options = {"size": size, "batch_size": batch_size, "world_size": world_size, **options}
        for name in "size", "shapes", "weights", "epoch_size", "max_pixels":
            setattr(self, name, self.options.get(name))


def replace(plan, **changes):
    return Plan(**plan.options | changes)


def mix(z):
    z %= 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def plain_bits(seed, epoch, stream, position):
    return mix(mix(mix(seed + GAMMA) + epoch * GAMMA) + stream * 0xD1B54A32D192ED03 + (position + 1) * GAMMA)


def assert_even(counts):
    """Pearson's statistic is within five standard deviations of what chance gives."""
    counts = np.ravel(counts)
    statistic = ((counts - counts.mean()) ** 2).sum() / counts.mean()
    assert abs(statistic - (len(counts) - 1)) < 5 * math.sqrt(2 * len(counts))


def steps(plan, epoch=0):
    return [[plan.step(epoch, step, rank) for rank in range(plan.world_size)] for step in range(len(plan))]


def global_batches(plan, epoch=0, part="positions"):
    return [[n for batch in step for n in getattr(batch, part)[batch.valid].tolist()] for step in steps(plan, epoch)]


def seen(plan, epoch=0, part="positions"):
    return [n for batch in global_batches(plan, epoch, part) for n in batch]


def padded_pixels(shapes):
    return len(shapes) * int(shapes[:, 0].max()) * int(shapes[:, 1].max())


def padding(plan, shapes):
    return sum(padded_pixels(shapes[batch]) for batch in global_batches(plan)) - shapes.prod(axis=1).sum()


def random_shapes(size, low=100, high=1000, seed=0):
    return np.random.default_rng(seed).integers(low, high, (size, 2))


@st.composite
def plans(draw, kinds=("plain", "weights", "budget")):
    size, kind = draw(st.integers(1, 120)), draw(st.sampled_from(kinds))
    options = {
        "batch_size": draw(st.integers(1, 9)),
        "world_size": draw(st.integers(1, 5)),
        "shuffle": draw(st.booleans()),
        "seed": draw(st.integers()),
        "tail": draw(st.sampled_from(["short", "drop"] if kind == "budget" else ["short", "pad", "drop"])),
        "buckets": draw(st.none() | st.integers(1, 8) | st.just([0.8, 1.25])),
        "shapes": random_shapes(size, 1, draw(st.sampled_from([2, 4, 500])), draw(st.integers(0, 99))),
    }
    if kind == "weights":
        options["weights"] = draw(st.lists(st.integers(0, 20), min_size=size, max_size=size).filter(any))
        options["epoch_size"] = draw(st.none() | st.integers(1, 300))
    if kind == "budget":
        options["max_pixels"] = int(options["shapes"].prod(axis=1).max() * draw(st.floats(1, 8)))
    least = options["world_size"] * (1 if kind == "budget" else options["batch_size"])
    assume(options["tail"] != "drop" or (options.get("epoch_size") or size) >= least)
    return Plan(size, **options)


epochs = st.integers(0, 1000)


def test_bits_of_a_zero_key_are_the_published_splitmix64_sequence():
    assert draws.bits(-GAMMA, 0, 0, np.arange(3)).tolist() == [
        0xE220A8397B1DCDAF,
        0x6E789E6AA1B965F4,
        0x6C45D188009454F,
    ]


@pytest.mark.filterwarnings("error")
@given(st.integers(-(2**80), 2**80), epochs, st.lists(st.integers(0, 2**62), min_size=1, max_size=4))
def test_draws_follow_their_specification(seed, epoch, ordinals):
    expected = [[plain_bits(seed, epoch, stream, position) for position in ordinals] for stream in (3, 16)]
    streams, ordinals = np.array([[3], [16]]), np.array(ordinals)
    assert draws.bits(seed, epoch, streams, ordinals).tolist() == expected
    assert draws.bits(seed, epoch, 16, ordinals).tolist() == expected[1]
    assert draws.bits(seed, epoch, 16, ordinals[0]) == expected[1][0]
    assert draws.uniform(seed, epoch, 3, ordinals).tolist() == [(n >> 11) / 2**53 for n in expected[0]]


@pytest.mark.parametrize("other", [(1, 0, 16), (0, 1, 16), (0, 0, 17)])
def test_neighbouring_seeds_epochs_and_streams_are_independent(other):
    first, second = (draws.uniform(*key, np.arange(50_000)) for key in [(0, 0, 16), other])
    assert_even(np.histogram2d(first, second, 16)[0])
    assert not np.isin(first, second).any()


def test_small_permutation_sorts_the_bits():
    assert draws.permutation(50, 7, 2, 1).tolist() == sorted(range(50), key=lambda n: plain_bits(7, 2, 1, n))


def test_large_permutation_is_a_feistel_network():
    def entry(n):
        high, low = divmod(n, 128)
        for table in range(0, 8, 2):
            high ^= plain_bits(7, 2, 1, table * 256 + low) % 256
            low ^= plain_bits(7, 2, 1, (table + 1) * 256 + high) % 128
        return high * 128 + low if high * 128 + low < 20_000 else entry(high * 128 + low)

    assert draws.permutation(20_000, 7, 2, 1)[::500].tolist() == [entry(n) for n in range(0, 20_000, 500)]


@pytest.mark.parametrize("size", [0, 1, 2, 2**14, 2**14 + 1, 2**16, 100_003])
def test_permutation_holds_everything_once_and_can_be_read_in_parts(size):
    order = draws.permutation(size, 1, 2, 3)
    assert np.array_equal(np.sort(order), np.arange(size))
    parts = [draws.permutation(size, 1, 2, 3, start, start + 7001) for start in range(0, size + 1, 7001)]
    assert np.array_equal(np.concatenate(parts), order)


@pytest.mark.parametrize("size", [2, 3, 5])
def test_every_order_of_a_tiny_dataset_is_equally_likely(size):
    orders = Counter(tuple(draws.permutation(size, 0, epoch, 0)) for epoch in range(3000))
    assert len(orders) == math.factorial(size)
    assert_even(list(orders.values()))


@pytest.mark.parametrize("size", [10_000, 2**14 + 1, 200_000])
def test_shuffle_keeps_no_trace_of_place_neighbour_or_last_epoch(size):
    order, following = (draws.permutation(size, 0, epoch, 0) for epoch in (0, 1))
    for first, second in (np.arange(size), order), (order[:-1], order[1:]), (order, following):
        assert_even(np.histogram2d(first, second, 24)[0])
        assert_even(np.bincount(first % 32 * 32 + second % 32))
        assert_even(np.bincount((first - second) % size * 200 // size))


@given(plans(["plain", "budget"]), epochs)
def test_every_sample_comes_exactly_once(plan, epoch):
    positions = seen(plan, epoch)
    assert len(set(positions)) == len(positions)
    if plan.tail != "drop":
        assert sorted(positions) == list(range(plan.size))
    elif plan.max_pixels:
        assert len(positions) > plan.size - plan.world_size


@given(plans(["plain", "weights"]), epochs)
def test_length_and_batch_sizes_follow_the_tail(plan, epoch):
    total, width = plan.epoch_size or plan.size, plan.batch_size * plan.world_size
    assert len(plan) == (total // width if plan.tail == "drop" else math.ceil(total / width))
    assert len(seen(plan, epoch)) == min(total, len(plan) * width)
    for step in steps(plan, epoch):
        counts = [batch.valid.sum() for batch in step]
        assert max(counts) - min(counts) <= 1
        expected = [plan.batch_size if plan.tail != "short" else max(count, 1) for count in counts]
        assert [len(batch.positions) for batch in step] == expected
    sizes = [len(batch) for batch in global_batches(plan, epoch)]
    assert all(size == width for size in sizes[:-2])
    if len(sizes) > 1 and sizes[-2] != width:
        assert plan.tail == "short"
        assert total % width < plan.world_size
        assert sizes[-2] - sizes[-1] in (0, 1)


@given(plans(), epochs)
def test_filler_comes_only_when_asked_for_or_when_samples_are_too_few(plan, epoch):
    filler = not all(batch.valid.all() for step in steps(plan, epoch) for batch in step)
    assert plan.has_filler == filler
    if plan.tail == "short":
        assert filler == ((plan.epoch_size or plan.size) < len(plan) * plan.world_size)


def test_nine_samples_on_two_ranks_share_their_two_steps():
    batches = [[batch.positions.tolist() for batch in step] for step in steps(Plan(9, 4, 2))]
    assert batches == [[[0, 1, 2], [3, 4]], [[5, 6], [7, 8]]]


@given(plans(), epochs)
def test_positions_count_through_the_epoch_and_filler_repeats_a_sample_of_its_step(plan, epoch):
    ordinals = seen(plan, epoch, "ordinals")
    assert ordinals == list(range(len(ordinals)))
    for step in steps(plan, epoch):
        real = {pair for batch in step for pair in zip(batch.positions[batch.valid], batch.ordinals[batch.valid])}
        for batch in step:
            assert [part.dtype for part in batch] == [np.int64, bool, np.int64]
            assert len(batch.positions) == len(batch.valid) == len(batch.ordinals) > 0
            assert set(zip(batch.positions, batch.ordinals)) <= real
            assert plan.tail != "drop" or batch.valid.all()


@given(plans(["plain", "weights"]), epochs)
def test_the_order_and_all_but_two_steps_do_not_depend_on_the_world_size(plan, epoch):
    alone = replace(plan, batch_size=plan.batch_size * plan.world_size, world_size=1)
    for part in "positions", "ordinals":
        assert seen(alone, epoch, part) == seen(plan, epoch, part)
        assert global_batches(alone, epoch, part)[:-2] == global_batches(plan, epoch, part)[:-2]


@given(plans(), epochs)
def test_static_batch_size_is_given_exactly_when_it_holds(plan, epoch):
    for rank, batches in enumerate(zip(*steps(plan, epoch))):
        sizes = {len(batch.positions) for batch in batches}
        assert plan.batch_sizes(rank) == (sizes.pop() if len(sizes) == 1 else None)


@given(plans())
def test_steps_are_the_same_pickled_on_threads_and_in_any_order(plan):
    places = [(epoch, step, plan.world_size - 1) for step in range(len(plan))[:6] for epoch in range(4)]
    expected = [plan.step(*place).positions.tolist() for place in places]
    copy = pickle.loads(pickle.dumps(plan))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda place: copy.step(*place).positions.tolist(), places[::-1])) == expected[::-1]


@pytest.mark.parametrize("options", [{}, {"buckets": 2}])
def test_changing_a_step_does_not_change_the_plan(options):
    plan = Plan(10, 4, shuffle=True, shapes=random_shapes(10), **options)
    before = seen(plan)
    plan.step(0, 0, 0).positions[:] = -1
    assert seen(plan) == before


def test_unshuffled_plan_keeps_the_stored_order():
    assert global_batches(Plan(7, 2, 2), epoch=5) == [[0, 1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize("options", [{}, {"buckets": 4}, {"max_pixels": 3_000_000}, {"weights": np.ones(400)}])
def test_batches_have_new_members_with_each_epoch_and_seed(options):
    plan = Plan(400, 8, shuffle=True, shapes=random_shapes(400), **options)
    first = {frozenset(batch) for batch in global_batches(plan)}
    for other in global_batches(plan, 1), global_batches(replace(plan, seed=1)):
        assert sum(frozenset(batch) in first for batch in other) < len(first) / 2


@pytest.mark.parametrize("options", [{}, {"buckets": [1, 5]}, {"max_pixels": 90, "batch_size": 1, "world_size": 4}])
def test_every_sample_is_dropped_equally_often(options):
    shapes = np.array([(9, 5)] * 5 + [(5, 9)] * 5 + [(1, 9)])
    plan = Plan(11, shuffle=True, tail="drop", shapes=shapes, **{"batch_size": 4} | options)
    assert_even(400 - np.bincount([n for epoch in range(400) for n in seen(plan, epoch)]))


@pytest.mark.parametrize("options", [{}, {"tail": "drop"}, {"buckets": 3}, {"max_pixels": 9}, {"weights": []}])
def test_empty_dataset_has_no_steps(options):
    plan = Plan(0, 4, 2, shapes=np.empty((0, 2), int), **options)
    assert (len(plan), plan.batch_sizes(0)) == (0, 4)


@given(plans(["plain", "weights"]), epochs)
def test_only_leftovers_mix_buckets(plan, epoch):
    plan = replace(plan, buckets=[0.8, 1.25])
    bucket = [(5 * width >= 4 * height) + (4 * width >= 5 * height) for height, width in plan.shapes.tolist()]
    mixed = [batch for batch in global_batches(plan, epoch) if len({bucket[n] for n in batch}) > 1]
    assert len(mixed) <= 2


def test_batches_of_all_buckets_are_shuffled_together():
    plan = Plan(800, 4, shuffle=True, buckets=2, shapes=np.array([(1, 2), (2, 1)] * 400))
    changes = np.count_nonzero(np.diff([batch[0] % 2 for batch in global_batches(plan)]))
    assert 70 < changes < 130


@pytest.mark.parametrize("rare", [(50, 100), (100, 50)])
def test_a_dominant_ratio_does_not_swallow_the_others(rare):
    shapes = np.array([(100, 100)] * 90 + [rare] * 10)
    assert padding(Plan(100, 5, shuffle=True, buckets=4, shapes=shapes), shapes) == 0


@pytest.mark.parametrize("buckets", [4, 6, 8])
def test_buckets_halve_the_padding_of_coco(samples, buckets):
    images = json.loads((samples / "coco_tiny/annotations/instances_train2017.json").read_bytes())["images"]
    shapes = np.random.default_rng(0).choice([(image["height"], image["width"]) for image in images], 3000)
    plan = Plan(3000, 16, shuffle=True, shapes=shapes)
    assert padding(replace(plan, buckets=buckets), shapes) < padding(plan, shapes) / 2


@given(plans(["budget"]), epochs)
def test_padded_batches_are_within_the_pixel_budget(plan, epoch):
    for step in steps(plan, epoch):
        for batch in step:
            assert len(batch.positions) <= plan.batch_size
            assert padded_pixels(plan.shapes[batch.positions]) <= plan.max_pixels


def test_pixel_budget_is_mostly_spent_on_real_pixels():
    shapes = random_shapes(5000)
    plan = Plan(5000, 64, 4, shuffle=True, max_pixels=6_000_000, shapes=shapes)
    assert shapes.prod(axis=1).sum() > 0.8 * len(plan) * 4 * 6_000_000


def test_pixel_budget_does_not_overflow_narrow_shapes():
    plan = Plan(6, 8, max_pixels=2 * 60_000**2, shapes=np.full((6, 2), 60_000, np.uint16))
    assert (len(plan), plan.batch_sizes(0)) == (3, 2)


@given(plans(["weights"]), epochs)
def test_each_sample_is_drawn_floor_or_ceil_of_its_expected_count(plan, epoch):
    counts = Counter(seen(replace(plan, tail="short"), epoch))
    weights = [Fraction(weight) for weight in plan.weights]
    scale = (plan.epoch_size or plan.size) / sum(weights)
    for n, weight in enumerate(weights):
        assert math.floor(weight * scale) <= counts[n] <= math.ceil(weight * scale)


def test_weights_hold_on_average_and_any_samples_can_meet():
    plan = Plan(4, 2, weights=[1e307, 2e307, 3e307, 4e307], epoch_size=2)
    drawn = [seen(plan, epoch) for epoch in range(1500)]
    assert np.bincount(np.ravel(drawn)) / 1500 == pytest.approx([0.2, 0.4, 0.6, 0.8], abs=0.05)
    assert {(0, 2), (2, 0), (1, 3), (3, 1), (2, 3), (1, 2), (0, 3)} <= set(map(tuple, drawn))


@pytest.mark.parametrize(
    ("size", "option", "megabytes"),
    [(10**8, None, 5), (10**6, "buckets", 40), (10**6, "max_pixels", 40), (10**6, "weights", 40)],
)
def test_planning_takes_little_memory(size, option, megabytes):
    shapes = random_shapes(10**6, 400, 640)
    options = {"buckets": 6, "max_pixels": 10**7, "weights": shapes[:, 0]}
    tracemalloc.start()
    try:
        plan = Plan(size, 32, shuffle=True, shapes=shapes, **{option: options[option]} if option else {})
        for epoch in range(3):
            plan.step(epoch, len(plan) - 1, 0)
        assert tracemalloc.get_traced_memory()[1] < megabytes * 10**6
    finally:
        tracemalloc.stop()


def test_ten_billion_draws_take_little_memory_and_follow_the_weights():
    tracemalloc.start()
    try:
        plan = Plan(3, 10_000, weights=[1, 0, 3], epoch_size=10**10)
        drawn = [plan.step(0, step).positions for step in (0, 10**6 - 1)]
        assert tracemalloc.get_traced_memory()[1] < 40 * 10**6
    finally:
        tracemalloc.stop()
    assert len(plan) == 10**6
    assert np.bincount(np.ravel(drawn)) / 20_000 == pytest.approx([0.25, 0, 0.75], abs=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size must be a whole number from 1"),
        ({"batch_size": 2.5}, "batch_size must be"),
        ({"world_size": 0}, "world_size must be"),
        ({"seed": None}, "seed must be a whole number"),
        ({"tail": "wrap"}, "'short', 'pad' or 'drop'"),
        ({"tail": "drop", "batch_size": 4}, "leaves no batch"),
        ({"buckets": 0}, "buckets must be"),
        ({"buckets": True}, "buckets must be"),
        ({"buckets": "many"}, "buckets must be"),
        ({"buckets": [2, 1]}, "rising order"),
        ({"max_pixels": 29}, "Sample 1 is 5 x 6"),
        ({"max_pixels": 99, "tail": "pad"}, "cannot be combined"),
        ({"max_pixels": 99, "weights": [1, 1, 1]}, "cannot be combined"),
        ({"weights": [1, 1]}, "2 weights for 3 samples"),
        ({"weights": [1, -1, 1]}, "none negative"),
        ({"weights": [1, np.nan, 1]}, "finite"),
        ({"weights": [0, 0, 0]}, "All weights are zero"),
        ({"weights": [1, 1, 1], "epoch_size": 0}, "epoch_size must be"),
        ({"epoch_size": 2}, "needs weights"),
        ({"weights": [1, 1, 1], "epoch_size": 10**10 + 1}, "limit of 10,000,000,000"),
        ({"weights": [1, 1, 1], "epoch_size": 10**10, "buckets": 2}, "limit of 100,000,000 with buckets"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        Plan(3, **{"batch_size": 2, "shapes": np.array([(1, 2), (5, 6), (3, 4)])} | options)


@pytest.mark.parametrize(("step", "rank"), [(-1, 0), (2, 0), (0, 2), (0, -1)])
def test_steps_and_ranks_out_of_range_are_refused(step, rank):
    with pytest.raises(UsageError, match="2 steps and 2 ranks"):
        Plan(8, 2, 2).step(0, step, rank)
