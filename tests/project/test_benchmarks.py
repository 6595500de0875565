"""The benchmark runs, and refuses wrong pixels. No peer or framework is used, and nothing is judged by its speed."""

import json
import math
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

if sys.platform != "linux":
    pytest.skip("the benchmark needs Linux", allow_module_level=True)

REPOSITORY = Path(__file__).parents[2]
sys.path.append(str(REPOSITORY))

from benchmarks import pictures, report, running  # noqa: E402
from benchmarks.cases import BEST_PEER, RATE, Case, Contender, Outcome, Result, Target  # noqa: E402
from benchmarks.corpora import corpora  # noqa: E402
from benchmarks.groups import cases  # noqa: E402
from benchmarks.jobs import Job, check, read  # noqa: E402
from benchmarks.readers import ours  # noqa: E402
from benchmarks.workspace import Workspace  # noqa: E402

NAMES = [case.name for case in cases(Workspace(Path(), Path(), quick=True))]


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    data, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    for name in "cityscapes/train/city", "coco", "imagenet", "kodak", "large", "wider", "bccd":
        (data / name).mkdir(parents=True)
    for number in range(2):
        image, ids = pictures.aerial(rng, 600)[:540], np.full((540, 600), 7, np.uint8)
        ids[100 + number : 300, 200:] = 26
        frame = {"leftImg8bit": image, "gtFine_labelIds": ids, "gtFine_instanceIds": ids.astype(np.uint16)}
        for kind, pixels in frame.items():
            Image.fromarray(pixels).save(data / f"cityscapes/train/city/city_00000{number}_000019_{kind}.png")
        small = image[: 40 + 20 * number, : 60 - 20 * number]
        for name in "coco/{}.jpg", "imagenet/{}.JPEG", "kodak/{}.png", "wider/{}.jpg", "bccd/{}.jpg":
            Image.fromarray(small).save(data / name.format(number))
        Image.fromarray(image).save(data / f"large/{number}.jpg")
    thing = {
        "image_id": 1,
        "category_id": 1,
        "iscrowd": 0,
        "bbox": [2, 3, 9, 9],
        "segmentation": [[2, 3, 11, 3, 6, 12]],
    }
    document = {"images": [{"id": 1, "file_name": "0.jpg"}], "annotations": [thing]}
    (data / "coco/instances_val.json").write_text(json.dumps(document))
    (data / "wider/val_bbx_gt.txt").write_text("event/0.jpg\n1\n2 3 9 9 0 0 0 0 0 0\n")
    return Workspace(data, tmp_path_factory.mktemp("work"), quick=True)


@pytest.mark.parametrize("name", NAMES)
def test_a_case_gives_the_figures_that_its_targets_need(work, name):
    (case,) = (case for case in cases(work) if case.name == name)
    outcome = Outcome(case)
    for contender in case.contenders:
        if not contender.peer and set(contender.packages) <= {"aiohttp", "s3fs"}:
            with closing(contender.measure(0)) as rounds:
                outcome.results.append(Result(contender, [{"peak MB": 1} | next(rounds)]))
    if not outcome.results:
        pytest.skip("every contender needs another package")
    assert all(math.isfinite(value) for result in outcome.results for value in result.figures.values())
    known, ran = {c.name for c in case.contenders} | {None, BEST_PEER}, {r.contender.name for r in outcome.results}
    for target in case.targets:
        assert {target.contender, target.against} <= known
        assert (outcome.value(target) is not None) == ({target.contender, target.against} <= {*ran, None})


def test_the_command_prints_tables_and_saves_every_round(work, tmp_path):
    command = [sys.executable, "-m", "benchmarks", work.data, "--quick", "--work", work.root, "--seconds", "0"]
    command += [
        "--rounds",
        "2",
        "--json",
        tmp_path / "out.json",
        "--only",
        "jpeg/coco-bare/loader",
        "jpeg/coco-b*/libjpeg*",
    ]
    printed = subprocess.run(command, cwd=REPOSITORY, check=True, capture_output=True, text=True).stdout
    (case,) = json.loads((tmp_path / "out.json").read_text())["cases"]
    rates = {result["name"]: [figures[RATE] for figures in result["rounds"]] for result in case["results"]}
    assert {name: len(rounds) for name, rounds in rates.items()} == {"Loader": 2, "libjpeg-turbo": 2}
    assert [target["value"] for target in case["targets"][:2]] == [
        pytest.approx(sum(rates["Loader"]) / sum(rates["libjpeg-turbo"])),
        None,
    ]
    assert "| Loader " in printed
    assert "## Targets" in printed


def test_what_is_missing_or_fails_is_named(work):
    broken = partial(read, ours.STORE, ours.loader, Job(replace(corpora(work)["kodak"], name="nowhere"), 8))
    case = Case("a/b", "", [Contender("absent", broken, packages=["no such package"]), Contender("broken", broken)])
    text = report.section(running.run(case, work, 1, 0))
    assert "Skipped absent: no such package not installed." in text
    assert "**broken failed:**" in text
    assert "nowhere has no samples" in text
    assert running.run(replace(case, data=["voc"]), work, 1, 0).skipped == {"all": "DATA has no voc/"}


def test_a_ratio_is_against_the_fastest_setting_of_the_fastest_peer():
    rates = [("ours", False, [60, 90, 900]), ("a", True, [10]), ("a", True, [30]), ("b", True, [20])]
    results = [Result(Contender(name, print, peer=peer), [{RATE: r} for r in rounds]) for name, peer, rounds in rates]
    assert Outcome(Case("a/b", "", []), results).value(Target("ours", ">=", 2, BEST_PEER)) == 3


@pytest.mark.parametrize("options", [{}, {"crop": 400}, {"crop": 400, "scale": (0.75, 2.0)}])
@pytest.mark.parametrize("name", ["image", "mask"])
def test_mirrored_pixels_and_wrong_shapes_fail_the_check(work, name, options):
    job = Job(corpora(work)["cityscapes"], 2, pinned=True, **options)
    with ours.loader(ours.STORE.of(job), job) as batches:
        batch = next(batches)
    assert check(batch, job) == 2
    with pytest.raises(ValueError, match=f"{name} differs from Pillow's"):
        check({**batch, name: batch[name][:, ::-1, ::-1]}, job)
    with pytest.raises(ValueError, match=f"{name} is uint8"):
        check({**batch, name: batch[name][:, 1:]}, job)
