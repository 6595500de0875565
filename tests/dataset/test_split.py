import numpy as np
import pytest
from builders import written
from fastcrc import crc32

import shardrec


def numbered(path, numbers, **options):
    return written(path, {"n": int}, [{"key": f"s{n}", "n": n} for n in numbers], **options)


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("ds"), range(3000))


def test_a_split_is_disjoint_in_order_and_near_its_fraction(ds):
    rest, held_out = (part.column("n").tolist() for part in ds.split(0.1))
    assert sorted(rest + held_out) == list(range(3000))
    assert (rest, held_out) == (sorted(rest), sorted(held_out))
    assert abs(len(held_out) - 300) < 3 * np.sqrt(3000 * 0.1 * 0.9)
    assert len(set(ds.split(0.1, seed=1)[1].column("n")) & set(held_out)) < 60
    assert [len(ds.split(fraction)[1]) for fraction in (0, 1)] == [0, 3000]


def test_no_sample_changes_sides_when_the_data_changes(ds, tmp_path):
    held_out = set(ds.split(0.1)[1].keys())
    numbered(tmp_path, range(2999, -1, -1))
    grown = numbered(tmp_path, range(3000, 3300), mode="append")
    assert set(grown.split(0.1)[1].keys()) & set(ds.keys()) == held_out
    assert set(ds[::3].split(0.1)[1].keys()) == held_out & set(ds[::3].keys())
    assert set(shardrec.concat([ds[1500:], ds[:1500]]).split(0.1)[1].keys()) == held_out


def test_the_sides_are_those_of_the_documented_formula(ds):
    """Users keep a split for years, so it must never change. This follows the docstring of shardrec.draws."""

    def mix(z):
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        return z ^ z >> 31

    def draw(key, seed):
        gamma, stride = 0x9E3779B97F4A7C15, 0xD1B54A32D192ED03
        return mix((mix(mix(seed + gamma)) + 15 * stride + (crc32.iscsi(key.encode()) + 1) * gamma) % 2**64) / 2**64

    assert ds.split(0.2, seed=7)[1].keys() == [key for key in ds.keys() if draw(key, 7) < 0.2]  # noqa: SIM118


def test_a_side_can_be_split_again(ds, tmp_path):
    rest, held_out = ds.split(0.2)
    assert 0.15 < len(rest.split(0.2)[1]) / len(rest) < 0.25
    assert 0.4 < len(held_out.split(0.5)[1]) / len(held_out) < 0.6
    saved = rest.save(tmp_path)
    with pytest.raises(shardrec.UsageError, match="another seed"):
        saved.split(0.2)
    assert 0.15 < len(saved.split(0.2, seed=1)[1]) / len(saved) < 0.25


def test_a_repair_moves_no_sample_to_the_other_side(tmp_path):
    with written(tmp_path, {"text": str}, [{"text": f"text of {i:05d}."} for i in range(500)]) as ds:
        held_out = {sample["text"] for sample in ds.split(0.1)[1]} - {"text of 00003."}
    (shard,) = tmp_path.glob("*.srec")
    shard.write_bytes(shard.read_bytes().replace(b"of 00003.", b"of 00004."))
    assert len(shardrec.repair(tmp_path).lost) == 1
    assert {sample["text"] for sample in shardrec.open(tmp_path).split(0.1)[1]} == held_out
