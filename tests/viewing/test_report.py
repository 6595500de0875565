"""The notebook card and the HTML report."""

import base64
import io
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import PIL.Image
import pytest
from builders import written
from click.testing import CliRunner

import shardrec
from shardrec.cli import cli
from shardrec.dataset import view_of
from shardrec.viewing import charts, findings, pages, report

HOSTILE = "</div><script>alert(1)</script>\"'&amp;\x1b[2J"
SCHEMA = {
    "image": shardrec.Image(),
    "mask": shardrec.Mask(["road", "sky", "lava"], ignore=255),
    "boxes": shardrec.Boxes(),
    "labels": shardrec.Labels(["cat", "dog", "yeti"]),
}


def noise(seed, size=(20, 40)):
    return np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8)


def sample(seed, **changes):
    """A quarter is sky. Two cats have 100 pixels each, and a dog 300."""
    mask = np.zeros((20, 40), np.uint8)
    mask[:5] = 1
    boxes = [[0, 0, 10, 10], [5, 5, 15, 15], [0, 0, 30, 10]]
    return {"image": noise(seed), "mask": mask, "boxes": boxes, "labels": [0, 0, 1]} | changes


def write(path, samples, schema=SCHEMA):
    return written(path, schema, [values | {"key": key} for key, values in samples.items()])


def parse(page):
    """As XML, which is stricter than a browser about nesting and escapes."""
    text = page.removeprefix("<!doctype html>")
    for void in "<img ", "<meta ":
        first, *rest = text.split(void)
        text = void.join([first, *(part.replace(">", "/>", 1) for part in rest)])
    return ElementTree.fromstring(text)


def words(element):
    return "".join(element.itertext())


def found(page):
    """The lines under each finding."""
    return {
        words(next(element.iter("summary"), element)): [words(line) for line in element.iter("li")]
        for element in parse(page).iterfind(".//*[@class='finding']")
    }


def test_the_command_reports_findings_within_and_across_splits(tmp_path):
    ignored = np.full((20, 40), 255, np.uint8)
    train = {"a": sample(0), "b": sample(1, mask=ignored), "c": sample(0), "d": sample(2, boxes=[], labels=[])}
    write(tmp_path / "train", train)
    write(tmp_path / "val", {"e": sample(3, boxes=[[4, 4, 4, 9]], labels=["yeti"]), "f": sample(2)})
    assert CliRunner().invoke(cli, ["show", str(tmp_path), "-o", str(tmp_path / "report.html")]).exit_code == 0
    assert found((tmp_path / "report.html").read_text("utf-8")) == {
        "1 group of identical images across splits (2 samples)": ["train: d = val: f"],
        "1 group of identical images (2 samples)": ["train: a = train: c"],
        "train: 1 class absent from mask": ["lava"],
        "train: 1 sample in which all of mask is ignored": ["b"],
        "train: 1 class absent from labels": ["yeti"],
        "train: 1 sample without any boxes": ["d"],
        "val: 1 class absent from mask": ["lava"],
        "val: 1 sample with boxes that are empty or one pixel across": ["e"],
    }


def test_images_that_only_share_a_checksum_are_not_called_identical(tmp_path):
    # Adding the CRC-32C polynomial to a message leaves its checksum as it was.
    twin = np.frombuffer((0x105EC76F1).to_bytes(9, "little"), np.uint8).reshape(3, 3, 1)
    images = {"a": {"image": np.zeros_like(twin)}, "b": {"image": twin}}
    ds = write(tmp_path, images, {"image": shardrec.Image(codec="raw")})
    assert len(set(view_of(ds).cells("image")["crc"])) == 1
    assert found(report(ds)) == {}


def test_images_that_were_not_compared_are_said_to_be_so(tmp_path, monkeypatch):
    monkeypatch.setattr(findings, "_COMPARED_BYTES", 0)
    ds = write(tmp_path, {key: {"image": noise(0)} for key in "abcdefgh"}, {"image": shardrec.Image()})
    ((text, lines),) = found(report(ds)).items()
    assert "too many to compare" in text and "identical" not in text
    assert lines == ["a = b = c = d = e = h and 2 more"]


def test_samples_left_out_at_conversion_are_listed(tmp_path):
    (tmp_path / "source/cat").mkdir(parents=True)
    for name in "good", "cut":
        PIL.Image.fromarray(noise(0)).save(path := tmp_path / f"source/cat/{name}.png")
    path.write_bytes(path.read_bytes()[:-200])
    shardrec.convert("folder", tmp_path / "source", tmp_path / "out", on_error="skip")
    (line,) = found(report(tmp_path / "out/train"))["1 sample left out at conversion"]
    assert "cut.png" in line
    assert "left out at conversion: 1" in CliRunner().invoke(cli, ["info", str(tmp_path / "out")]).output


def test_class_balance_is_by_pixels_and_by_objects(tmp_path):
    ds = write(tmp_path, {str(seed): sample(seed) for seed in range(5)})
    tables = parse(report(ds[1:])).iterfind(".//table[@class='classes']")
    mask, labels = ([[words(cell) for cell in row if words(cell)] for row in table] for table in tables)
    assert mask[1:] == [["road", "75.0%", "4"], ["sky", "25.0%", "4"], ["lava", "0", "0"]]
    assert labels[1:] == [["cat", "8", "40.0%", "4"], ["dog", "4", "60.0%", "4"], ["yeti", "0", "0", "0"]]


@pytest.mark.parametrize(
    ("chart", "values", "tick"), [(charts.ratios, [0.5, 2, 2, 2], "2"), (charts.amounts, [0, 20, 20, 20], "20")]
)
def test_a_bar_stands_over_its_value_and_reaches_its_count(chart, values, tick):
    svg = parse(chart("title", np.array(values), "across", "up"))
    low, high = ({name: float(value) for name, value in bar.attrib.items()} for bar in svg.iter("rect"))
    ticks = {text.text: float(text.get("x")) for text in svg.iterfind(".//text[@text-anchor='middle']")}
    assert high["x"] + high["width"] / 2 == pytest.approx(ticks[tick], abs=0.2)
    assert high["height"] == pytest.approx(3 * low["height"], rel=0.01)


@pytest.mark.parametrize("render", [report, lambda ds: ds._repr_html_()])
def test_markup_stays_text_and_nothing_is_fetched(tmp_path, render):
    schema = {"image": shardrec.Image(), HOSTILE: shardrec.Mask([HOSTILE, HOSTILE + "2"])}
    values = {"image": noise(0), HOSTILE: np.zeros((20, 40), np.uint8)}
    root = parse(render(write(tmp_path / "a&b", {HOSTILE: values, HOSTILE + "2": values}, schema)))
    assert words(root).count(HOSTILE.replace("\x1b", r"\x1b")) >= 4
    assert not {"script", "link", "a", "iframe"} & {element.tag for element in root.iter()}
    assert all(element.get("src", "data:").startswith("data:") for element in root.iter())


def test_the_card_has_the_count_the_schema_and_true_thumbnails(tmp_path):
    images = {str(i): {"image": np.full((100, 200 - 10 * i, 3), 20 * i, np.uint8)} for i in range(11)}
    ds = write(tmp_path, images, {"image": shardrec.Image()})
    card = parse(ds._repr_html_())
    assert "11 samples" in words(card) and "(100, 100..200, 3)" in words(card)
    assert len(list(card.iter("img"))) == 6
    for element in card.iter("img"):
        thumbnail = PIL.Image.open(io.BytesIO(base64.b64decode(element.get("src").split(",")[1])))
        source = images[element.get("alt")]["image"]
        assert thumbnail.width / thumbnail.height == pytest.approx(source.shape[1] / 100, rel=0.01)
        assert np.mean(thumbnail) == pytest.approx(source.mean(), abs=1)
    assert "2 samples, a view of 11" in ds[:2]._repr_html_()


def test_the_card_does_not_decode_images_past_its_budget(tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "_CARD_VALUES", 100)
    ds = write(tmp_path, {"a": sample(0)})
    next(tmp_path.glob("*.srec")).unlink()
    assert "too large for thumbnails" in ds._repr_html_()


def test_a_card_of_kept_jpegs_does_not_load_numba(tmp_path):
    PIL.Image.fromarray(noise(0, (480, 640))).save(tmp_path / "a.jpg")
    values = {"image": tmp_path / "a.jpg", "boxes": [[0, 0, 9, 9]], "masks": [[[0, 0, 9, 0, 9, 9]]]}
    schema = {"image": shardrec.Image(codec="keep"), "boxes": shardrec.Boxes(), "masks": shardrec.InstanceMasks()}
    ds = write(tmp_path / "ds", {"a": values}, schema)
    code = "import sys, shardrec; print('<img' in shardrec.open(sys.argv[1])._repr_html_(), 'numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, ds.path], text=True).split() == ["True", "False"]


@pytest.mark.parametrize(
    ("schema", "samples"),
    [
        (SCHEMA, {}),
        ({"text": str, "label": shardrec.Label()}, {"a": {"text": "", "label": 2**60}}),
        ({name: type(field)(optional=True) for name, field in SCHEMA.items()}, {"a": {}, "b": sample(0)}),
        ({name: type(field)(optional=True) for name, field in SCHEMA.items()}, {"a": {}}),
    ],
    ids=["empty", "no pixels", "some absent", "all absent"],
)
def test_sparse_datasets_have_a_card_and_a_report(tmp_path, schema, samples):
    ds = write(tmp_path, samples, schema)
    for page in report(ds), ds._repr_html_():
        assert f"{len(samples)} sample" in words(parse(page))
