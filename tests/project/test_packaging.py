import ast
import configparser
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
# A module may import only what is in its own layer or an earlier one.
LAYERS = [
    "errors limits buffers cpus threads draws",
    "format imagefiles",
    *["pixels", "fields", "storage", "index", "writer", "dataset", "transforms", "loader", "tf torch"],
    "conversion exports integrity viewing",
    "cli opening __init__ __main__",
]
LAYER = {name: number for number, names in enumerate(LAYERS) for name in names.split()}


def imported(path):
    """What a file takes from shardrec as it loads."""
    for node in ast.parse(path.read_text()).body:
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "shardrec":
            yield from node.module.split(".")[1:2] or (alias.name for alias in node.names)


def test_imports_point_one_way():
    for path in (ROOT / "shardrec").rglob("*.py"):
        own = LAYER[path.relative_to(ROOT / "shardrec").parts[0].removesuffix(".py")]
        assert [name for name in imported(path) if LAYER[name] > own] == [], path


def test_every_package_is_installed():
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in (ROOT / "shardrec").rglob("__init__.py")}
    found |= {"shardrec_converters"}
    found |= {f"shardrec_converters.{path.parent.name}" for path in ROOT.glob("converters/*/__init__.py")}
    assert set(config["options"]["packages"].split()) == found


def test_converters_use_only_what_anyone_may():
    nodes = (node for path in ROOT.glob("converters/**/*.py") for node in ast.walk(ast.parse(path.read_text())))
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level}
    ours = {module for module in modules if module.startswith("shardrec")}
    assert ours == {"shardrec", "shardrec.conversion"}


def test_importing_loads_nothing_heavy():
    code = "import shardrec, sys; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"tensorflow", "torch", "numba", "fsspec", "dask", "PIL", "click", "pycocotools"} & set(modules)
