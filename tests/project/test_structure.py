"""The rules that docs/architecture.md states for the code."""

import ast
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from builders import photo, written

import shardrec

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "shardrec"
MANUAL = "\n".join(page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])


def layers():
    """The place of each module or package in the architecture page's table."""
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (`.*?) \|", page.split("## Layers")[1].split("\n## ")[0], re.MULTILINE)
    return {name: number for number, row in enumerate(rows) for name in re.findall(r"`(\w+)/?`", row)}


def tree(path):
    return ast.parse(path.read_text(encoding="utf-8"))


def imported(path):
    """The dotted name of everything that a file imports, at its top or inside a function."""
    for node in ast.walk(tree(path)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def part_of(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def test_imports_point_one_way():
    layer = layers()
    for path in PACKAGE.rglob("*.py"):
        own = part_of(path)
        # The package's own names are those of `__init__`.
        others = {f"{name}.__init__".split(".")[1] for name in imported(path) if name.split(".")[0] == "shardrec"}
        assert [other for other in others - {own} if layer.get(other, layer["__init__"]) >= layer[own]] == [], path


def test_only_storage_knows_of_networks():
    for path in PACKAGE.rglob("*.py"):
        libraries = {name.split(".")[0] for name in imported(path)}
        if part_of(path) != "storage":
            assert not libraries & {"fsspec", "s3fs", "gcsfs", "aiohttp", "http", "socket"}, path
            assert "in_flight" not in path.read_text(encoding="utf-8"), path


def test_converters_use_only_what_anyone_may():
    names = {name for path in ROOT.glob("converters/**/*.py") for name in imported(path)}
    assert {name.rpartition(".")[0] for name in names if name.startswith("shardrec.")} == {
        "shardrec",
        "shardrec.conversion",
    }


def test_no_two_classes_share_a_name():
    classes = (node for path in PACKAGE.rglob("*.py") for node in tree(path).body if isinstance(node, ast.ClassDef))
    counts = Counter(node.name.lstrip("_") for node in classes)
    # The public Dataset only adds drawing to the one below it.
    assert [name for name, count in counts.items() if count > 1] == ["Dataset"]


def test_public_objects_show_only_documented_names(tmp_path):
    ds = written(tmp_path / "ds", {"image": shardrec.Image()}, [{"image": photo(4, 4)}])
    with shardrec.Writer(tmp_path / "other", {"n": int}) as writer:
        objects = [shardrec, shardrec.transforms, ds, ds.schema, shardrec.Loader(ds), writer]
    objects += [shardrec.Image(), shardrec.Mask(), shardrec.Labels(), shardrec.transforms.RandomCrop(1, 1)]
    inherited = {"count", "index", "get", "items", "keys", "values"}  # From Sequence and Mapping.
    for shown in objects:
        names = {name for name in dir(shown) if not name.startswith("_")} - inherited
        assert [name for name in names if not re.search(rf"`[^`\n]*\b{name}\b", MANUAL)] == [], shown
    assert {"convert", "export", "repair", "show", "verify"} <= set(dir(shardrec))


PROCESS_WIDE = """
import atexit, gc, os, signal, sys, threading, warnings
{libraries}

def state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    return [list(gc.callbacks), gc.get_threshold(), handlers, threading.active_count(), dict(os.environ), list(hooks)]

hooks = []
def record(*arguments, **named):
    if sys._getframe(1).f_globals["__name__"].startswith("shardrec"):
        hooks.append((arguments, named))
os.register_at_fork = atexit.register = warnings.filterwarnings = warnings.simplefilter = record
before = state()
import {module}
assert state() == before, (before, state())
print(*sys.modules)
"""


def modules_after_importing(module, libraries=""):
    script = PROCESS_WIDE.format(module=module, libraries=libraries)
    return set(
        subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True, check=True).stdout.split()
    )


def test_importing_changes_nothing_and_loads_nothing_heavy():
    heavy = {"tensorflow", "torch", "jax", "keras", "numba", "fsspec", "dask", "PIL", "click", "pycocotools"}
    assert not heavy & modules_after_importing("shardrec")


def test_importing_the_tensorflow_module_changes_nothing():
    pytest.importorskip("tensorflow")
    assert "shardrec.tf" in modules_after_importing("shardrec.tf", "import tensorflow")
