"""What a loader or an iteration may take before it is asked: memory ahead of use, and damaged samples."""

import numpy as np
import pytest
from builders import photo, written

import shardrec
from shardrec import Array, Boxes, DamageError, Image, InstanceMasks, Loader, StorageError
from shardrec.dataset import reader, view_of
from shardrec.dataset.tasks import divide
from shardrec.threads import ahead

MEGABYTE = np.zeros((1024, 1024, 1), np.uint8)
TINY = {"image": photo(8, 8, 1)}
LARGE_SAMPLES = {
    "images": ({"image": Image()}, [{"image": MEGABYTE}] * 40),
    "images after small ones": ({"image": Image()}, [TINY] * 70 + [{"image": MEGABYTE}] * 40),
    "arrays": ({"array": Array("uint8", (None, None, 1))}, [{"array": MEGABYTE}] * 40),
    "object masks": (
        {"image": Image(), "boxes": Boxes(), "masks": InstanceMasks()},
        [{"image": photo(64, 64), "boxes": [[0, 0, 9, 9]] * 256, "masks": [[]] * 256}] * 40,
    ),
}


@pytest.mark.parametrize("kind", LARGE_SAMPLES)
def test_read_ahead_is_bounded_in_bytes_with_many_cores(tmp_path, monkeypatch, kind):
    """Every large sample takes a MiB. The budget is 8, and a piece holds at most 7."""
    ds = written(tmp_path, *LARGE_SAMPLES[kind])
    small, rows_read, read = len(ds) - 40, [], reader.Reader.sample
    monkeypatch.setattr("shardrec.dataset.view.cores", lambda: 64)
    monkeypatch.setattr("shardrec.loader.maker.READ_AHEAD_BYTES", 8 << 20)
    monkeypatch.setitem(ahead.__kwdefaults__, "budget", 8 << 20)
    monkeypatch.setattr(reader.Reader, "sample", lambda *a, **k: rows_read.append(a[1]) or read(*a, **k))
    for source in ds, Loader(ds):
        for row, _ in enumerate(source):
            assert max(rows_read, default=0) <= max(row, small) + 8 + 2 * 7
        assert max(rows_read) == len(ds) - 1
        rows_read.clear()


@pytest.mark.parametrize("reads_wait", [False, True])
@pytest.mark.parametrize("sizes", [[40_000_000], [10, 20], [40_000_000, 10, 10, 3_000_000, 5_000_000]])
def test_a_piece_counts_the_memory_of_all_its_samples(sizes, reads_wait):
    pieces = divide(reader.Costs(np.array(sizes), np.full(len(sizes), 7)), reads_wait)
    assert [place for piece in pieces for place in piece.places] == list(range(len(sizes)))
    assert [piece.bytes for piece in pieces] == [sum(sizes[place] for place in piece.places) + 7 for piece in pieces]


def test_a_view_is_tiny_only_if_all_its_own_samples_are(tmp_path):
    both = shardrec.concat(
        [written(tmp_path / str(n), {"image": Image()}, [{"image": photo(n, n)}] * 70) for n in (8, 60)]
    )
    assert [view_of(part).is_tiny for part in (both[:70], both, both[70:])] == [True, False, False]


def images(path, count, **options):
    samples = [{"image": photo(70, 70, seed=i)} for i in range(count)]
    return written(path, {"image": Image(codec="raw")}, samples, shard_bytes=1, **options)


def test_filling_stops_when_much_of_an_epoch_is_damaged(tmp_path):
    ds = images(tmp_path, 30)
    shards = sorted(tmp_path.glob("*.srec"))
    for shard in shards[:10]:
        shard.unlink()
    loader = Loader(ds, 5, on_damage="fill")
    assert [sum(batch["valid"].sum() for batch in loader) for _ in range(3)] == [20] * 3
    ds.close()
    shards[10].unlink()
    with pytest.raises(DamageError, match="over 10 samples of this epoch are damaged"):
        list(Loader(shardrec.open(tmp_path), 5, on_damage="fill"))


def test_an_overwritten_dataset_is_never_filled(tmp_path):
    ds = images(tmp_path, 30)
    loader = Loader(ds, 5, on_damage="fill")
    loader[0, 0]
    ds.close()
    images(tmp_path, 3, mode="overwrite")
    with pytest.raises(StorageError, match="overwritten since it was opened"):
        loader[0, 1]
