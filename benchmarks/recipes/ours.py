"""The loaders of examples/recipes.py, as they are."""

import runpy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from benchmarks.jobs import Batch, Store
from benchmarks.readers import ours
from benchmarks.recipes import RecipeJob, annotations

_EXAMPLES = Path(__file__).parents[2] / "examples/recipes.py"


def _write_objects(folder: Path, job: Any) -> None:
    import shardrec

    schema = {"image": shardrec.Image(3), "boxes": shardrec.Boxes(), "labels": shardrec.Labels()}
    objects, corpus = annotations.objects(job.corpus), job.corpus
    with shardrec.Writer(folder, schema | {"masks": shardrec.InstanceMasks()}, exif="ignore") as writer:
        writer.write_many({**corpus.sources[id], **objects[id]} for id in corpus.ids())


OBJECTS = Store("shardrec/objects", _write_objects)


def build(folder: Path, job: RecipeJob) -> Any:
    ds = ours.lengthened(folder)
    return runpy.run_path(str(_EXAMPLES))[job.recipe](ds.select("image", *job.objects) if job.objects else ds)


@contextmanager
def feed(folder: Path, job: RecipeJob, **more: Any) -> Iterator[Iterator[Batch]]:
    with ours.endless(replace(build(folder, job), tail="drop", **more)) as batches:
        yield batches


@contextmanager
def tf_feed(folder: Path, job: RecipeJob) -> Iterator[Iterator[Batch]]:
    import shardrec.tf

    loader = replace(build(folder, job), tail="drop")
    options = {option.name: getattr(loader, option.name) for option in fields(loader)}
    yield iter(shardrec.tf.dataset(options.pop("dataset"), repeat=True, **options))
