import configparser
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_every_package_is_installed():
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in (ROOT / "shardrec").rglob("__init__.py")}
    found |= {"shardrec_converters"}
    found |= {f"shardrec_converters.{path.parent.name}" for path in ROOT.glob("converters/*/__init__.py")}
    assert set(config["options"]["packages"].split()) == found
