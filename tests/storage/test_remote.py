"""Datasets in buckets, on the Hub and on a web server."""

import io
import pickle
import shutil

import numpy as np
import PIL.Image
import pytest
from servers import HttpServer
from stores import CLOUDS, forks, server_of

import shardrec
from shardrec.storage import open_store
from shardrec.transforms import RandomCrop

SCHEMA = {"image": shardrec.Image(), "mask": shardrec.Mask(ignore=255), "label": shardrec.Label(["cat", "dog"])}
COUNT = 12


def source(number):
    """What is written, and the pixels it stands for. Even images are JPEG files and odd ones arrays."""
    rng = np.random.default_rng(number)
    pixels = image = rng.integers(0, 256, (300 + number, 400, 3), np.uint8)
    if number % 2 == 0:
        PIL.Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG")
        image, pixels = file.getvalue(), np.asarray(PIL.Image.open(file))
    return {"image": image, "mask": rng.integers(0, 5, pixels.shape[:2], np.uint8), "label": number % 2}, pixels


def write(path, numbers=range(COUNT), **options):
    with shardrec.Writer(path, SCHEMA, shard_bytes=300_000, **options) as writer:
        for number in numbers:
            writer.write(source(number)[0], key=f"k{number}")


def check(samples, numbers=range(COUNT)):
    for sample, number in zip(samples, numbers, strict=True):
        written, pixels = source(number)
        assert (sample["key"], sample["label"]) == (f"k{number}", written["label"])
        np.testing.assert_array_equal(sample["image"], pixels)
        np.testing.assert_array_equal(sample["mask"], written["mask"])


def crops(dataset, epoch=0):
    loader = shardrec.Loader(dataset, batch_size=4, shuffle=True, transform=[RandomCrop(64, 64)])
    loader.set_epoch(epoch)
    return np.concatenate([batch["image"] for batch in loader])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("dataset")
    write(path)
    assert len(list(path.glob("*.srec"))) >= 6
    return path


@pytest.fixture(params=["http", "s3"])
def remote(request, folder):
    """A function that opens the dataset, and the server that it is on."""
    if request.param != "http":
        server = server_of(request.param, request)
        url = server.folder(folder)
        yield lambda **options: shardrec.open(url, storage_options=server.options, **options), server
    else:
        with HttpServer(folder) as server:
            yield lambda **options: shardrec.open(server.url, **options), server


everywhere = pytest.mark.parametrize("remote", ["http", *CLOUDS], indirect=True)


@everywhere
def test_samples_are_the_same_as_from_a_folder(remote, folder):
    dataset = remote[0]()
    check(shardrec.open(folder))
    check(dataset)
    check([pickle.loads(pickle.dumps(dataset))["k3"]], [3])
    np.testing.assert_array_equal(crops(dataset), crops(shardrec.open(folder)))


def test_opening_planning_and_key_look_up_touch_no_shard(remote):
    open_dataset, server = remote
    dataset = open_dataset()
    assert [request.path.rpartition("/")[2] for request in server.requests] == ["manifest.json"]
    assert len(shardrec.Loader(dataset, batch_size=4, shuffle=True, transform=[RandomCrop(64, 64)])) == COUNT // 4
    assert "k7" in dataset
    assert dataset.shapes("image")[7].tolist() == [307, 400, 3]
    assert [request.path for request in server.requests if request.path.endswith(".srec")] == []


def test_crop_fetches_under_half_of_a_frame(tmp_path):
    frame = np.random.default_rng(0).integers(0, 64, (1024, 2048, 3), np.uint8)
    with shardrec.Writer(tmp_path, {"image": shardrec.Image()}) as writer:
        writer.write({"image": frame})
    with HttpServer(tmp_path) as server:
        crop = shardrec.open(server.url).read(0, region=(300, 900, 400, 400))["image"]
    np.testing.assert_array_equal(crop, frame[300:700, 900:1300])
    assert server.bytes_sent < next(tmp_path.glob("*.srec")).stat().st_size / 2


@pytest.mark.parametrize("fault", ["503", "429", "drop", "cut", "short", "shifted", "ignore-range"])
def test_passing_faults_change_nothing(remote, fault):
    open_dataset, server = remote
    for path in ("manifest", ".index", ".srec"):
        server.inject(fault, times=2, path=path, method="GET", skip=path == ".srec" and 10)
    check(open_dataset())
    spoilt = [request.path.rpartition(".")[2] for request in server.requests if request.fault]
    assert {"json", "index"} <= set(spoilt) and spoilt.count("srec") == 2


@pytest.mark.parametrize(
    "fault, error, words",
    [
        ("503", shardrec.StorageError, "gave up"),
        ("drop", shardrec.StorageError, "gave up"),
        ("cut", shardrec.StorageError, "gave up"),
        ("ignore-range", shardrec.StorageError, "ignores Range"),
        ("403", shardrec.StorageError, "denied"),
        ("404", shardrec.MissingFileError, "Not Found"),
        ("flip", shardrec.DamageError, "damaged|checksum"),
    ],
)
def test_lasting_fault_names_the_shard_and_the_sample(remote, fault, error, words):
    open_dataset, server = remote
    server.inject(fault, path=".srec", method="GET")
    with pytest.raises(error, match=rf"\.srec, sample 'k5'.*({words})"):
        open_dataset()[5]


def test_cut_shard_is_damage_not_a_network_fault(folder, tmp_path):
    shutil.copytree(folder, tmp_path / "cut")
    for shard in (tmp_path / "cut").glob("*.srec"):
        shard.write_bytes(shard.read_bytes()[:5000])
    with HttpServer(tmp_path) as server, pytest.raises(shardrec.DamageError, match="cut short"):
        shardrec.open(f"{server.url}/cut")[0]


def test_second_epoch_with_a_cache_costs_no_requests(remote, folder, tmp_path):
    open_dataset, server = remote
    cache = shardrec.Cache(tmp_path, 50e6)
    dataset = open_dataset(cache=cache)
    first = crops(dataset, 0)
    assert server.bytes_sent < 1.01 * sum(path.stat().st_size for path in folder.iterdir())
    reopened = open_dataset(cache=cache)
    server.reset()
    np.testing.assert_array_equal(second := crops(dataset, 1), crops(shardrec.open(folder), 1))
    assert (first != second).any()
    check(reopened)
    assert server.requests == []


@pytest.mark.parametrize("path", [".index", ".srec"])
def test_wrong_reply_does_not_stay_in_the_cache(remote, tmp_path, path):
    open_dataset, server = remote
    cache = shardrec.Cache(tmp_path, 50e6)
    server.inject("flip", path=path)
    with pytest.raises(shardrec.DamageError):
        dataset = open_dataset(cache=cache)
        dataset["k5"], dataset[5]
    server.reset()
    check([open_dataset(cache=cache)["k5"]], [5])


def test_leaving_a_loop_does_not_wait_for_retries(remote, folder):
    open_dataset, server = remote
    last = max(folder.glob("*.srec")).name
    server.inject("hang", path=last)
    samples = iter(open_dataset())
    check([next(samples)], [0])
    samples.close()
    # Had it waited, each thread would have timed out and asked again.
    assert sum(last in request.path for request in server.requests) <= 2


def test_cache_does_not_show_an_overwritten_dataset(bucket, tmp_path):
    url = bucket.folder()
    for numbers in ([0, 1], [2, 3]):
        write(url, numbers, mode="overwrite", storage_options=bucket.options)
        check(shardrec.open(url, storage_options=bucket.options, cache=shardrec.Cache(tmp_path, 50e6)), numbers)


@forks
@everywhere
def test_torch_workers_read_after_their_parent_has(remote):
    torch = pytest.importorskip("torch")
    dataset = remote[0]()
    check([dataset[0]], [0])
    workers = {"num_workers": 2, "multiprocessing_context": "fork"}
    check(torch.utils.data.DataLoader(dataset, batch_size=None, collate_fn=dict, timeout=60, **workers))
    check([dataset[1]], [1])


def test_manifest_goes_up_last_and_holds_no_credentials(bucket):
    url = bucket.folder()
    bucket.inject("503", times=2, method="PUT", path=".srec")
    bucket.inject("lost-reply", times=1, method="PUT", path="manifest")
    write(url.replace("://", "://dummy-key:hunter2@"), storage_options={"endpoint_url": bucket.url})
    puts = [r.path.rpartition("/")[2] for r in bucket.requests if r.method == "PUT" and "-lock" not in r.path]
    assert puts[puts.index("manifest.json") :] == ["manifest.json"] * 2
    prefix = url.rpartition("/")[2] + "/"
    for item in bucket.client.list_objects_v2(Bucket=bucket.bucket, Prefix=prefix)["Contents"]:
        assert item["Key"].endswith((".srec", ".index", "manifest.json"))
        assert b"hunter2" not in bucket.client.get_object(Bucket=bucket.bucket, Key=item["Key"])["Body"].read()
    check(shardrec.open(url, storage_options=bucket.options))


def test_failed_write_publishes_nothing_and_can_be_run_again(bucket):
    url = bucket.folder()
    bucket.inject("503", method="PUT", path=".srec", skip=2)
    with pytest.raises(shardrec.StorageError, match=r"\.srec.*gave up"):
        write(url, storage_options=bucket.options)
    with pytest.raises(shardrec.MissingFileError):
        shardrec.open(url, storage_options=bucket.options)
    bucket.reset()
    write(url, range(3), storage_options=bucket.options)
    write(url, range(3, 5), mode="append", storage_options=bucket.options)
    check(shardrec.open(url, storage_options=bucket.options), range(5))


def test_second_writer_is_refused(bucket):
    url = bucket.folder()
    with shardrec.Writer(url, SCHEMA, storage_options=bucket.options) as writer:
        with pytest.raises(shardrec.StorageError, match="another writer"):
            write(url, storage_options=bucket.options)
        writer.write(source(0)[0], key="k0")
    check(shardrec.open(url, storage_options=bucket.options), [0])


def test_dataset_shows_no_credentials(folder):
    with HttpServer(folder) as server:
        url = server.url.replace("://", "://user:hunter2@")
        dataset = shardrec.open(f"{url}?token=hunter3")
        check([dataset[0]], [0])
        with pytest.raises(shardrec.MissingFileError) as caught:
            shardrec.open(f"{url}/absent?token=hunter3")
    assert "hunter" not in f"{dataset!r} {dataset.path} {caught.value}"
    assert {request.query for request in server.requests} == {"token=hunter3"}


@pytest.mark.parametrize("kind", CLOUDS)
def test_dataset_is_written_appended_to_and_overwritten(request, kind):
    server = server_of(kind, request)
    url, options = server.folder(), {"storage_options": server.options}
    write(url, range(2), **options)
    write(url, range(2, 4), mode="append", **options)
    check(shardrec.open(url, **options), range(4))
    write(url, [5], mode="overwrite", **options)
    check(shardrec.open(url, **options), [5])
    assert sorted(name.rpartition(".")[2] for name in open_store(url, server.options).walk()) == [
        "index",
        "json",
        "srec",
    ]
