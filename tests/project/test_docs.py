"""Every Python block of the manual runs, top to bottom on each page."""

import re
import runpy
import shutil
from pathlib import Path

import fsspec
import pytest

import shardrec

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    # test_torch_trainers.py runs the rest of the frameworks' page, in processes of its own.
    text = page.read_text(encoding="utf-8").partition("\n## PyTorch\n")[0]
    return re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    """What the pages take for granted: a dataset in out/train, and a source in data/cityscapes."""
    folder, scenes = tmp_path_factory.mktemp("given"), runpy.run_path(ROOT / "examples/scenes.py")
    scenes["write_datasets"](folder / "out", train=14, val=2)
    shutil.rmtree(folder / "out/val")
    scenes["write_cityscapes"](folder / "data/cityscapes", train=3, val=2)
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page, given, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(given, tmp_path / "page"))
    if page.name == "remote.md":  # Its hosts are made up, so every URL leads to one dataset in memory.
        fsspec.filesystem("memory").put("out/train", "/manual", recursive=True)
        real = shardrec.open
        monkeypatch.setattr(shardrec, "open", lambda url, **options: real("memory://manual", **options))
    names = {"__name__": "page"}
    for number, block in enumerate(blocks(page), 1):
        exec(compile(block, f"{page.name}, block {number}", "exec"), names)
    assert "shardrec" in names


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, _, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(#([^)]*))?\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
