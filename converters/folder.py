"""Images in folders: split/class/image, class/image, or no classes at all.

`label` numbers the class folders of all splits in sorted order. A split without class folders has images only.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from shardrec import InputError, Label, UsageError
from shardrec.conversion import File, Item, Listing, Source, Split, members, option, sniff

from .common.images import IMAGENET_CLASS, image_field, is_image
from .common.naming import class_order, keys_of
from .common.splits import is_split, split_in
from .common.text import some

FALLBACK = True

_LAYOUTS = "split/class", "class/split", "class", "split", "flat"
_ANNOTATED = (
    "these images have annotations, which `folder` would leave behind.\nTo convert the images alone, give --layout."
)
_NO_CLASS = re.compile(r"(jpe?g|png|all)?[_ -]?(images?|imgs?|photos|pictures|data|files|unknown|unlabell?ed)?", re.I)


@dataclass(frozen=True)
class Options:
    layout: str | None = option(None, "What the levels of folders mean. By default, told from their names.", _LAYOUTS)

    def __post_init__(self) -> None:
        if self.layout not in (None, *_LAYOUTS):
            raise UsageError(f"layout must be one of {', '.join(_LAYOUTS)}, not {self.layout!r}.")


@dataclass
class _Folder:
    """A folder with images somewhere below it."""

    name: str = ""
    path: str = ""
    images: list[File] = field(default_factory=list)
    folders: dict[str, "_Folder"] = field(default_factory=dict)

    def walk(self) -> list["_Folder"]:
        found = [self]
        for folder in found:
            found += folder.folders.values()
        return found

    def all_images(self) -> list[File]:
        return [image for folder in self.walk() for image in folder.images]

    def wrappers(self) -> list["_Folder"]:
        """This folder and those below it, down to the first that has not exactly one subfolder."""
        chain = [self]
        while len(chain[-1].folders) == 1:
            chain += chain[-1].folders.values()
        return chain


@dataclass
class _Part:
    """The images of one split."""

    classes: dict[str, list[File]] = field(default_factory=dict)
    loose: list[File] = field(default_factory=list)  # Those in no class folder.
    top: str | None = None  # Where keys start.


def recognises(source: Source) -> bool:
    return any(is_image(file) or IMAGENET_CLASS.fullmatch(file.base) for file in source.files)


def describe(source: Source, options: Options) -> Listing:
    images, others = _files(source)
    if not images:
        raise InputError("there are no images here.", file=source.label)
    parts, strays = _divide(_tree(images).wrappers(), options.layout, source)
    names = class_order(name for part in parts.values() for name in part.classes)

    schema = {"image": image_field(images)}
    labels = {name: label for label, name in enumerate(names)}
    listing = Listing({}, [f"Classes ({len(names):,}): {some(names)}."] if names else [])
    for name, part in parts.items():
        fields = schema | ({"label": Label(names)} if part.classes else {})
        listing.splits[name] = Split(fields, _items(part, labels))
        if not part.classes:
            listing.messages.append(f"{name} has no class folders, so it has images only.")
    next(iter(listing.splits.values())).items += [_stray(image, "split") for image in strays]
    if merged := [name for part in parts.values() for name, files in part.classes.items() if _spread(files)]:
        listing.messages.append(f"Subfolders count as part of their class, in: {some(dict.fromkeys(merged))}.")
    if others:
        listing.messages.append(f"Files that are not images ({len(others):,}): {some((f.inner for f in others), 3)}.")
    if not options.layout:
        listing.doubt = _ANNOTATED
        # Class folders label the images already, so a table or sidecar files beside them may be mere extras.
        listing.tolerated = ("csv", "tfrecord", "webdataset") if names else ("tfrecord",)
    return listing


def _spread(files: list[File]) -> bool:
    return files[0].folder != files[-1].folder


def _files(source: Source) -> tuple[list[File], list[File]]:
    """The images, with those in ImageNet's inner tars, and all other files."""
    files = {file.name: file for root in source.roots for file in ([root.given] if root.given else root.files)}
    images, others = [], []
    for name, file in files.items():
        if is_image(file) or (not file.suffix and sniff(file.read_range(0, 32))):
            images.append(file)
        elif IMAGENET_CLASS.fullmatch(file.base):
            images += [inner for inner in members(file, f"{name[:-4]}/") or () if inner.name not in files]
        else:
            others.append(file)
    return images, others


def _tree(images: Iterable[File]) -> _Folder:
    by_folder = defaultdict(list)
    for image in images:
        by_folder[image.folder].append(image)
    top = _Folder()
    for path in sorted(by_folder):
        folder = top
        for name in path.split("/"):
            folder = folder.folders.setdefault(name, _Folder(name, f"{folder.path}{name}/"))
        folder.images = by_folder[path]
    return top


def _divide(chain: list[_Folder], layout: str | None, source: Source) -> tuple[dict[str, _Part], list[File]]:
    """The splits, and the images that lie outside them all."""
    top, above = chain[-1], [image for folder in chain for image in folder.images]
    layout = layout or _layout(top, source)
    if layout == "class/split" and top.folders:
        parts: dict[str, _Part] = defaultdict(lambda: _Part(top=top.path))
        for name, folder in top.folders.items():
            above += folder.images
            for split, inner in folder.folders.items():
                parts[split].classes[name] = inner.all_images()
        if not parts:
            raise InputError("the class folders hold no split folders.", file=source.label)
        return parts, above
    if layout.startswith("split") and top.folders:
        splits = top.folders
    else:
        # The source's own name is no class, and nothing above a split's folder is one.
        start = max((depth for depth, folder in enumerate(chain) if is_split(folder.name)), default=0)
        splits = {chain[start].name or "train": chain[start or len(chain) > 1]}
        above = [image for folder in chain[:start] for image in folder.images]
    if "class" not in layout:
        return {name: _Part(loose=folder.all_images()) for name, folder in splits.items()}, above
    chains = {name: folder.wrappers() for name, folder in splits.items()}
    known = {name for chain in chains.values() for name in chain[-1].folders}
    return {name: _classes(chain, known, source) for name, chain in chains.items()}, above


def _layout(top: _Folder, source: Source) -> str:
    """Only a whole level of split names is certain: a train is also a class."""
    folders = list(top.folders.values())
    splits = {folder.name: split for folder in folders if (split := split_in(folder.name))}
    alike = len({name.lower().replace(split, "") for name, split in splits.items()}) == 1 or any(map(is_split, splits))
    if alike and (len(splits) == len(folders) or sum(bool(top.folders[name].folders) for name in splits) > 1):
        return "split/class"
    second = [inner for folder in folders for inner in folder.folders.values()]
    if second and all(f.folders for f in folders) and all(is_split(f.name) and not f.folders for f in second):
        return "class/split"
    named = [folder for folder in top.walk()[1:] if is_split(folder.name)]
    named = named or [top.folders[name] for name in splits if len(top.folders[name].folders) > 1]
    if len(named) > 1 or any(folder.folders or folder.name.lower() != "train" for folder in named):
        cause = f"{some(folder.path for folder in named)} may be splits, among folders that are not."
        advice = "Say what the levels of folders mean with --layout, or give only the splits' folders."
        raise InputError(f"{cause}\n{advice}", file=source.label)
    return "class"


def _classes(chain: list[_Folder], known: set[str], source: Source) -> _Part:
    """One split's classes: the folders where it first branches, or else the only one that is named like a class."""
    folders, top = list(chain[-1].folders.values()), chain[-1]
    depths = range(len(chain) - 1, 0, -1)
    depth = next((depth for depth in depths if chain[depth].name in known), None)
    if not folders:
        depth = depth or next((depth for depth in depths if _may_be_class(chain[depth], chain[depth - 1])), None)
    if depth and not (folders and known.issuperset(top.folders) and chain[depth].name in top.folders):
        folders, top, chain = [chain[depth]], chain[depth - 1], chain[:depth]
    if not folders:
        return _Part(loose=chain[0].all_images())
    loose = [image for folder in chain for image in folder.images]
    part = _Part({folder.name: folder.all_images() for folder in folders}, loose, top.path)
    if len(loose) > sum(map(len, part.classes.values())):
        cause = f"most images, such as {loose[0].inner}, lie beside the folders {some(part.classes)} and not in them."
        raise InputError(f"{cause}\nTo take all without labels, give --layout flat or split.", file=source.label)
    return part


def _may_be_class(folder: _Folder, parent: _Folder) -> bool:
    return not (_NO_CLASS.fullmatch(folder.name) or split_in(folder.name) or folder.name == parent.name)


def _items(part: _Part, labels: dict[str, int]) -> list[Item]:
    if not part.classes:
        return [Item(key, {"image": image}) for key, image in zip(keys_of(part.loose), part.loose)]
    items = []
    for name in sorted(part.classes, key=labels.__getitem__):
        images, label = part.classes[name], labels[name]
        items += [Item(key, {"image": image, "label": label}) for key, image in zip(keys_of(images, part.top), images)]
    return items + [_stray(image, "class") for image in part.loose]


def _stray(image: File, kind: str) -> Item:
    return Item(image.name, file=image, error=InputError(f"it is in no {kind} folder.", hint="Move it into one."))
