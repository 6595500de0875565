"""Working out which levels of a tree of images are splits, and which are classes."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass, field

from shardrec.conversion import File, LayoutError

from ..common.reporting import some
from ..common.splits import is_split, split_in

LAYOUTS = "split/class", "class/split", "class", "split", "flat"
_NO_CLASS = re.compile(
    r"(jpe?g|png|all)?[_ -]?(images?|imgs?|photos|pictures|data|files|unknown|unlabell?ed)?", re.IGNORECASE
)


@dataclass
class SplitImages:
    classes: dict[str, list[File]] = field(default_factory=dict)
    loose: list[File] = field(default_factory=list)  # The images that are in no class folder.
    top: str | None = None  # Keys are paths below this folder.


@dataclass
class _Node:
    """A folder that has images in it or below it."""

    name: str = ""
    path: str = ""
    images: list[File] = field(default_factory=list)
    children: dict[str, "_Node"] = field(default_factory=dict)

    def walk(self) -> list["_Node"]:
        """This folder and all those below it."""
        found = [self]
        for node in found:
            found += node.children.values()
        return found

    def all_images(self) -> list[File]:
        return _images_in(self.walk())

    def trunk(self) -> list["_Node"]:
        """This folder, its only subfolder, and so on, down to the first that has several subfolders or none."""
        nodes = [self]
        while len(nodes[-1].children) == 1:
            nodes += nodes[-1].children.values()
        return nodes


def divide(images: list[File], layout: str | None) -> tuple[dict[str, SplitImages], list[File]]:
    """The images of each split, and those that lie outside all splits."""
    trunk = _tree(images).trunk()
    top, strays = trunk[-1], _images_in(trunk)
    layout = layout or _layout(top)
    if layout == "class/split" and top.children:
        return _splits_inside_classes(top), strays + _images_in(list(top.children.values()))
    if layout.startswith("split") and top.children:
        roots = top.children
    elif depth := max((depth for depth, node in enumerate(trunk) if is_split(node.name)), default=0):
        roots, strays = {trunk[depth].name: trunk[depth]}, _images_in(trunk[:depth])
    else:
        # Below the tree's nameless root is the source's own folder, whose name is no class.
        roots, strays = {"train": trunk[1] if len(trunk) > 1 else top}, []
    if "class" not in layout:
        return {name: SplitImages(loose=root.all_images()) for name, root in roots.items()}, strays
    trunks = {name: root.trunk() for name, root in roots.items()}
    known = {name for nodes in trunks.values() for name in nodes[-1].children}
    splits = {name: _classes(nodes, known) for name, nodes in trunks.items()}
    _refuse_respelled_classes(list(splits.values()))
    return splits, strays


def _images_in(nodes: list[_Node]) -> list[File]:
    return [image for node in nodes for image in node.images]


def _tree(images: list[File]) -> _Node:
    by_folder = defaultdict(list)
    for image in images:
        by_folder[image.folder].append(image)
    root = _Node()
    for path in sorted(by_folder):
        node = root
        for name in path.split("/"):
            node = node.children.setdefault(name, _Node(name, f"{node.path}{name}/"))
        node.images = by_folder[path]
    return root


def _layout(top: _Node) -> str:
    """The layout below the first folder that branches. One name proves nothing, since `train` is also a class."""
    first_level = list(top.children.values())
    mentions = {node.name: split for node in first_level if (split := split_in(node.name))}
    remainders = {name.lower().replace(split, "") for name, split in mentions.items()}  # `seg_` for seg_train.
    named_as_a_set = len(remainders) == 1 or any(map(is_split, mentions))
    with_subfolders = [name for name in mentions if top.children[name].children]
    if named_as_a_set and (len(mentions) == len(first_level) or len(with_subfolders) > 1):
        return "split/class"

    second_level = [inner for node in first_level for inner in node.children.values()]
    ends_in_splits = all(is_split(node.name) and not node.children for node in second_level)
    if second_level and ends_in_splits and all(node.children for node in first_level):
        return "class/split"

    suspects = [node for node in top.walk()[1:] if is_split(node.name)]
    suspects = suspects or [top.children[name] for name in mentions if len(top.children[name].children) > 1]
    is_the_class_train = len(suspects) == 1 and suspects[0].name.lower() == "train" and not suspects[0].children
    if suspects and not is_the_class_train:
        cause = f"{some(node.path for node in suspects)} may be splits, among folders that are not."
        hint = "Say what the levels of folders mean with --layout, or give only the splits' folders."
        raise LayoutError(cause, hint=hint)
    subfolders = {frozenset(node.children) for node in first_level}
    if len(subfolders) == 1 and len(names := subfolders.pop()) > len(first_level):
        cause = f"each of {some(top.children)} holds the folders {some(sorted(names), 3)}, which may be the classes."
        raise LayoutError(cause, hint="Give one of them as the SOURCE, or --layout split/class or class.")
    return "class"


def _splits_inside_classes(top: _Node) -> dict[str, SplitImages]:
    splits: dict[str, SplitImages] = defaultdict(lambda: SplitImages(top=top.path))
    for name, node in top.children.items():
        for split, inner in node.children.items():
            splits[split].classes[name] = inner.all_images()
    if not splits:
        raise LayoutError("the class folders hold no split folders.")
    return splits


def _classes(trunk: list[_Node], known: set[str]) -> SplitImages:
    """The classes of one split: the folders where it first branches, unless it has only one class."""
    nodes = list(trunk[-1].children.values())
    if depth := _depth_of_only_class(trunk, known):
        nodes, trunk = [trunk[depth]], trunk[:depth]
    if not nodes:
        return SplitImages(loose=trunk[0].all_images())
    classes, loose = {node.name: node.all_images() for node in nodes}, _images_in(trunk)
    if len(loose) > sum(map(len, classes.values())):
        cause = f"most images, such as {loose[0].inner}, lie beside the folders {some(classes)} and not in them."
        raise LayoutError(cause, hint="To take all without labels, give --layout flat or split.")
    return SplitImages(classes, loose, trunk[-1].path)


def _depth_of_only_class(trunk: list[_Node], known: set[str]) -> int | None:
    """Which folder of a split's trunk is its one class, if any is. `known` are the classes of branching splits."""
    branches, deepest_first = trunk[-1].children, range(len(trunk) - 1, 0, -1)
    depth = next((depth for depth in deepest_first if trunk[depth].name in known), None)
    if branches:
        return None if depth and trunk[depth].name in branches else depth  # In cat/cat and cat/dog, cat is a wrapper.
    return depth or next((depth for depth in deepest_first if _may_be_class(trunk[depth], trunk[depth - 1])), None)


def _may_be_class(node: _Node, parent: _Node) -> bool:
    return not (_NO_CLASS.fullmatch(node.name) or split_in(node.name) or node.name == parent.name)


def _refuse_respelled_classes(splits: list[SplitImages]) -> None:
    """Raise for train/Cat with val/cat. Two such folders in one split, as in a set of letters, are two classes."""
    spellings = defaultdict(set)
    for split in splits:
        for name in split.classes:
            spellings[unicodedata.normalize("NFC", name).casefold()].add(name)
    for names in spellings.values():
        if len(names) > 1 and not any(len(names & split.classes.keys()) > 1 for split in splits):
            cause = f"the splits spell one class in different ways: {some(map(ascii, sorted(names)))}."
            raise LayoutError(cause, hint="Give its folders the same name.")
