"""Which JSON files a source has, which image each belongs to, and which split."""

import posixpath
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from shardrec import InputError
from shardrec.conversion import File, LayoutError, Source

from ..common.images import is_image
from ..common.splits import splits_of
from .document import Document, is_labelme, read_document


@dataclass(slots=True)
class LabelmeSample:
    file: File  # Its JSON, or its image if it has none.
    document: Document | None = None
    image: File | None = None  # None if the embedded image serves.
    image_file: File | None = None  # The file that the JSON is about, whether or not that serves.
    error: InputError | None = None

    def image_bytes(self) -> bytes:
        return self.document.embedded_bytes() if self.document and not self.image else (self.image or self.file).read()


def annotated_samples(source: Source, prefer_files: bool) -> list[LabelmeSample]:
    """A sample for each labelme file."""
    images = {_without_suffix(file): file for file in source.files if is_image(file)}

    def sample_of(file: File) -> LabelmeSample | None:
        namesake = images.get(_without_suffix(file))
        sample = LabelmeSample(file, image_file=namesake)
        try:
            # JSON that is named after an image counts whatever it holds, so that an emptied file is reported.
            if not (namesake or given or is_labelme(file)):
                return None
            sample.document = document = read_document(file)
            needs_file = prefer_files or not document.embeds_image
            sample.image_file = _image_file(source, document, namesake, needs_file)
            sample.image = sample.image_file if needs_file else None
        except InputError as error:
            sample.error = error.with_traceback(None)
        return sample

    given = source.given(".json")
    files = given or [file for file in source.files if file.suffix == ".json"]
    with ThreadPoolExecutor(source.parallel_reads) as pool:  # A remote source has to wait for each read.
        samples = list(filter(None, (pool.map if source.parallel_reads > 1 else map)(sample_of, files)))
    if not any(sample.document for sample in samples):
        raise (samples and samples[0].error) or InputError("there is no labelme file here.", file=source.label)
    return samples


def _without_suffix(file: File) -> str:
    return file.name.rpartition(".")[0]


def _image_file(source: Source, document: Document, namesake: File | None, needed: bool) -> File | None:
    """The file at `imagePath`. Where that has gone stale, the JSON's namesake, or else a file with that path's end."""
    path, folder = document.image_path, document.file.folder
    exact = source.get(posixpath.normpath(posixpath.join(folder, path.replace("\\", "/"))))
    if exact and is_image(exact):
        if namesake and _without_suffix(exact) != _without_suffix(namesake):
            document.oddities["JSON files whose imagePath is not the image of their own name"] += 1
        return exact
    try:
        found = namesake or source.find(path, folder)
    except LayoutError:
        if needed:
            raise
        return None
    # train/1.json must not take val/1.jpg for its missing image.
    if found and is_image(found) and len(set(filter(None, splits_of([folder, found.folder]).values()))) < 2:
        return found
    if needed:
        hint = "If it is in another folder, give that as a SOURCE too."
        raise InputError(f"its image, {path!r}, is missing.", hint=hint)
    return None


def unannotated_samples(source: Source, samples: list[LabelmeSample], messages: list[str]) -> list[LabelmeSample]:
    """The images without JSON that lie beside annotated ones, or in a split that has no JSON at all.

    Those elsewhere may be anything, such as the pictures that labelme's own scripts write.
    """
    used = {file for sample in samples for file in (sample.file, sample.image_file) if file}
    others = [file for file in source.files if is_image(file) and file not in used]
    folders = {file.folder for file in used}
    splits = splits_of(folders | {file.folder for file in others})
    annotated_splits = {None, *(splits[folder] for folder in folders)}
    folders |= {folder for folder, split in splits.items() if split not in annotated_splits}
    if apart := [file for file in others if file.folder not in folders]:
        messages.append(f"{len(apart):,} images, such as {apart[0].inner}, are in folders without JSON: not converted.")
    return [LabelmeSample(file, image=file) for file in others if file.folder in folders]


def by_split(samples: list[LabelmeSample]) -> dict[str, list[LabelmeSample]]:
    """The samples of each split, which the folder of a sample's JSON names, or else that of its image."""
    named = splits_of(file.folder for sample in samples for file in (sample.file, sample.image_file) if file)
    splits = defaultdict(list)
    for sample in samples:
        splits[named[sample.file.folder] or named[(sample.image_file or sample.file).folder] or "train"].append(sample)
    return splits
