"""Who can do a reading job, and with which settings. Each module imports its library only when it runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from benchmarks.cases import Contender
from benchmarks.jobs import Feed, Job, Store, read
from benchmarks.readers import arrayrecord, dali, granular, opencv, ours, tfrecord, turbojpeg, turboloader, webdataset

OURS = "Loader", "tf.data", "tf.data-single", "torch"
PEERS = "TFRecord", "Grain", "Granular", "WebDataset", "DALI", "OpenCV", "TurboLoader"
_OWN_RESIZED_CROP = "TFRecord", "DALI", "TurboLoader"  # These draw it themselves, so it cannot be pinned.


@dataclass(frozen=True)
class Setting:
    feed: Feed
    suits: Callable[[Job], object] = lambda job: True
    store: Store | None = None  # If not its reader's.


@dataclass(frozen=True)
class Reader:
    store: Store
    packages: Sequence[str] = ()
    settings: Mapping[str, Setting] = field(default_factory=dict)


_DECODERS = "imagecodecs", "cykooz.resizer"
READERS = {
    "Loader": Reader(ours.STORE, [], {"": Setting(ours.loader)}),
    "Loader, first epoch": Reader(ours.STORE, [], {"": Setting(ours.first_epoch)}),
    "tf.data": Reader(ours.STORE, ["tensorflow"], {"": Setting(ours.tf_batches, lambda job: job.stacked)}),
    "tf.data-single": Reader(ours.STORE, ["tensorflow"], {"": Setting(ours.tf_samples)}),
    "torch": Reader(ours.STORE, ["torch"], {"": Setting(ours.torch_loader)}),
    "TFRecord": Reader(
        tfrecord.STORE,
        ["tensorflow"],
        {
            "autotuned": Setting(partial(tfrecord.by_sample, autotune=True)),
            "a call per core": Setting(partial(tfrecord.by_sample, autotune=False)),
            "parsed by the batch": Setting(tfrecord.by_batch, lambda job: job.raw and not job.crop),
            "cached, by the batch": Setting(partial(tfrecord.by_batch, cache=True), lambda job: job.batch_size > 100),
        },
    ),
    "Grain": Reader(
        arrayrecord.STORE,
        ["array-record", "grain", *_DECODERS],
        {"threads": Setting(arrayrecord.on_threads), "processes": Setting(arrayrecord.on_processes)},
    ),
    "Granular": Reader(
        granular.STORE,
        ["granular", *_DECODERS],
        {"threads": Setting(granular.on_threads), "processes": Setting(granular.on_processes, lambda job: job.stacked)},
    ),
    "WebDataset": Reader(
        webdataset.STORE,
        ["webdataset", "torch", *_DECODERS],
        {"threads": Setting(webdataset.on_threads), "processes": Setting(webdataset.on_processes)},
    ),
    "DALI": Reader(
        webdataset.STORE,
        ["nvidia-dali-cuda120"],
        {
            "mapped tars": Setting(dali.from_tars),
            "mapped .npy": Setting(dali.from_npy, lambda job: job.raw and job.corpus.masks, dali.NPY),
        },
    ),
    "OpenCV": Reader(
        turbojpeg.STORE,
        ["opencv-python-headless"],
        {"simplejpeg on threads": Setting(opencv.feed, opencv.suits)},
    ),
    "TurboLoader": Reader(
        turboloader.STORE,
        ["turboloader"],
        {
            label: Setting(partial(turboloader.feed, channels_first=first), lambda job: job.resize or job.resized_crop)
            for label, first in {"channels first": True, "channels last": False}.items()
        },
    ),
    "libjpeg-turbo": Reader(turbojpeg.STORE, [], {"from memory": Setting(turbojpeg.feed)}),
}


def contenders(job: Job, *names: str) -> list[Contender]:
    """The readers of these names, each in every setting that suits the job."""
    found = []
    for name in names:
        reader, can_pin = READERS[name], not (job.resized_crop and name in _OWN_RESIZED_CROP)
        for label, setting in reader.settings.items():
            if setting.suits(job):
                measure = partial(read, setting.store or reader.store, setting.feed, job, can_pin=can_pin)
                found.append(Contender(name, measure, label, reader.packages, name in PEERS))
    return found
