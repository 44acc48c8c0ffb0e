"""The `dv-eval` command: sample selection, output files and option validation."""

import csv
import json
import re
import shutil
from pathlib import Path

import cv2
from playwright.sync_api import expect, sync_playwright

from dualview.formats import artifact
from dualview.formats.bundle import Bundle
from dualview.formats.fingerprints import SeenImages, compute_file_digest, pack_digests
from dualview_testing import tiny
from dualview_testing.evaluation import run_dv_eval
from dualview_testing.servers import BROWSER_FLAGS
from dualview_testing.support import require_programs
from dualview_testing.traps import write_detections


def copy_bundle(destination, **changes):
    bundle = Bundle.open(tiny.BUNDLE)
    contents = {role: bundle.read_file(role) for role in bundle.files}
    artifact.write_artifact(bundle.manifest.model_copy(update=changes), contents, Path(destination))


def test_output_files_contain_samples_classes_and_warnings(shapes):
    shutil.copytree(shapes / "red", "parts/red")
    shutil.copytree(shapes / "blue", "parts/=1+1")
    Path("parts/red/bad.jpg").touch()
    files = "--csv", "a.csv", "--confusion", "b.csv", "--report", "c.html"
    stdout = run_dv_eval("parts", "--good", "red", *files).stdout
    assert "0 of 20 (0.0%)" in stdout and "--min-confidence 0," in stdout
    images, classes = (
        list(csv.reader(Path(name).read_text("utf-8-sig").splitlines())) for name in files[1:4:2]
    )
    assert images[1][:4] == ["parts/=1+1/000.png", "'=1+1", "blue", "False"] and len(images) == 41
    assert classes[0][4:] == ["as =1+1", "as red", "as blue"]
    assert classes[2] == ["red", "20", "1.0", "1.0", "0", "20", "0"]
    page = Path("c.html").read_text()
    for text in (
        "Data: parts, split: all",
        "bad.jpg",
        "classes are not in the model",
        "Low-recall classes",
    ):
        assert text in page
    assert "run with <code>--min-confidence</code> 0," in page
    assert re.search(r"\d{4}-\d\d-\d\d", page) and "0 of 0" not in page
    (threshold,) = re.findall(r"<code>--threshold ([\d.]+)</code>", page)
    rerun_metrics = json.loads(
        run_dv_eval("parts", "--threshold", threshold, "--json", *files[:4]).stdout
    )
    assert f'class="suggested"><td>{threshold}<td>{rerun_metrics["top1"]:.1%}' in page


def test_invalid_options_are_rejected(shapes):
    Path("labels.csv").write_text("path,label\n")
    assert "choose another --csv" in run_dv_eval(shapes, "--csv", "labels.csv").stderr
    assert "must be different files" in run_dv_eval(shapes, "--csv", "a", "--confusion", "a").stderr
    assert "which has blue, green, red" in run_dv_eval(shapes, "--good", "Red").stderr
    assert "needs --good" in run_dv_eval(shapes, "--max-passed", 0).stderr
    assert "not a number from 1 up" in run_dv_eval(shapes, "--level", 0).stderr


def test_classes_match_by_name_not_index(shapes):
    shutil.copytree(shapes / "red", "data/red")
    shutil.copytree(shapes / "blue", "data/green")
    metrics = json.loads(run_dv_eval("data", "--json", "--threshold", 1).stdout)
    assert [metrics[f"top1{suffix}"] for suffix in ("", "_global", "_local", "_fused")] == [0.5] * 4
    assert (metrics["images"], metrics["escalation_rate"], metrics["box_iou"]) == (40, 1, None)
    assert metrics["per_class"] == {
        "green": {"images": 20, "recall": 0, "precision": None},
        "red": {"images": 20, "recall": 1, "precision": 1},
    }
    assert metrics["confused"] == [{"label": "green", "answer": "blue", "images": 20}]


def test_test_split_is_default_and_unreadable_image_is_logged(shapes):
    shutil.copytree(shapes, "data/train")
    shutil.copytree(shapes / "red", "data/test/red")
    Path("data/test/red/bad.jpg").touch()
    result = run_dv_eval("data", "--json")
    assert json.loads(result.stdout)["images"] == 20
    assert result.exit_code == 1 and "bad.jpg" in result.stderr


def test_unreadable_ood_image_sets_exit_status(shapes):
    shutil.copytree(shapes / "red", "data/red")
    shutil.copytree(shapes / "blue", "others")
    Path("others/bad.jpg").touch()
    result = run_dv_eval("data", "--json", "--others", "others", "--report", "report.html")
    metrics = json.loads(result.stdout)
    assert (result.exit_code, metrics["others"], metrics["unreadable"]) == (1, 20, 1)
    assert "bad.jpg" in Path("report.html").read_text()


def test_val_split_is_held_out_training_images(shapes):
    paths = sorted(shapes.glob("*/*.png"))
    digests = list(map(compute_file_digest, paths))
    seen = SeenImages(trained=pack_digests(digests[3:-1]), validated=pack_digests(digests[:3]))
    copy_bundle("bundle", seen_images=seen)
    shutil.copytree(shapes, "data")
    options = "--model", "bundle", "--json", "--split", "val"
    result = run_dv_eval("data", *options)
    metrics = json.loads(result.stdout)
    assert [metrics[key] for key in ("split", "images", "validated_on")] == ["val", 3, 3]
    assert result.exit_code == 0

    Path("data/blue/000.png").write_bytes(b"")
    for arguments, image_count in ((options, 2), (options[:3], 3)):
        result = run_dv_eval("data", *arguments)
        assert (result.exit_code, json.loads(result.stdout)["images"]) == (1, image_count)

    shutil.rmtree("data/blue")
    assert "none of the images that bundle held out" in run_dv_eval("data", *options).stderr
    assert "does not record its held-out images" in run_dv_eval("data", "--split", "val").stderr


def test_labels_match_a_model_with_a_non_breaking_space(shapes):
    spec = Bundle.open(tiny.BUNDLE).manifest.spec
    labels = ("blue", "green", "red\u00a0disc")
    copy_bundle("bundle", spec=spec.model_copy(update={"labels": labels}))
    shutil.copytree(shapes / "red", "data/red disc")
    shutil.copytree(shapes / "blue", "data/blue")
    metrics = json.loads(
        run_dv_eval("data", "--model", "bundle", "--json", "--good", "red disc").stdout
    )
    assert (metrics["top1"], metrics["inspection"]["good"]) == (1, labels[2])


def test_suggested_confidence_rejects_ood_images_on_rerun(shapes, classifier):
    images = {path: cv2.imread(str(path)) for path in shapes.glob("red/*")}
    ranked = sorted(images, key=lambda path: classifier(images[path]).confidence)
    for directory, paths in (("others", ranked[:2]), ("data/red", ranked[-5:])):
        Path(directory).mkdir(parents=True)
        for path in paths:
            shutil.copy(path, directory)
    options = "data", "--json", "--good", "red", "--others", "others"
    metrics = json.loads(run_dv_eval(*options).stdout)
    confidence = metrics["inspection"]["suggested"]["min_confidence"]
    assert metrics["others_labelled"] == 1
    rerun_metrics = json.loads(run_dv_eval(*options, "--min-confidence", confidence).stdout)
    assert (rerun_metrics["others_labelled"], rerun_metrics["top1"]) == (0, 1)
    assert rerun_metrics["inspection"]["rows"][0] == metrics["inspection"]["suggested"]


def test_report_leads_to_every_mistake_on_a_phone_and_escapes_labels(shapes):
    require_programs("chromium")
    label = "<img src=x> #1"
    for suffix in ("a", "b"):
        shutil.copytree(shapes / "red", Path("data", label, suffix))
    shutil.copytree(shapes / "blue", "data/blue")
    options = "--report", "report.html", "--closed-set", "--others", shapes / "green"
    assert "1 of 2 classes are not in the model" in run_dv_eval("data", *options).stderr
    assert "http:" not in Path("report.html").read_text()
    shutil.rmtree("data")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=BROWSER_FLAGS
        )
        page = browser.new_page(viewport={"width": 360, "height": 640})
        page.goto(Path("report.html").resolve().as_uri())
        expect(page.locator(".about").first).to_contain_text("OOD detection off")
        expect(page.locator("#thresholds .suggested td").nth(2)).to_have_text("100.0%")
        page.get_by_role("link", name="Other objects that got a label: 20 of 20").click()
        expect(page.locator("#count")).to_contain_text("20 of 20")
        page.click(".matrix .incorrect a")
        page.click("#more-images")
        paths = page.locator("figure .path").all_inner_texts()
        assert sorted(paths) == [f"{label}/{x}/{n:03}.png" for x in "ab" for n in range(20)]
        page.locator("figure button").first.click()
        expect(page.locator("#enlarged .picture")).to_have_attribute("style", re.compile("ratio"))
        size = page.locator("#enlarged img").first.bounding_box()
        assert size["width"] > 300 and round(size["width"] / size["height"], 2) == 1.33
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_detections_crop_the_evaluated_images():
    Path("data/red").mkdir(parents=True)
    for index in range(3):
        halves = [tiny.draw_shape(label, index) for label in ("red", "blue")]
        cv2.imwrite(f"data/red/{index}.png", cv2.hconcat(halves))
    left, right = ([("1", 0.9, (x, 0.1, 0.35, 0.8))] for x in (0.05, 0.6))
    write_detections("md.json", {"red/0.png": left, "red/1.png": right, "red/2.png": []})
    options = "--json", "--detections", "md.json", "--report", "report.html"
    metrics = json.loads(run_dv_eval("data", *options).stdout)
    assert (metrics["images"], metrics["without_detection"], metrics["top1"]) == (2, 1, 0.5)
    assert metrics["confused"] == [{"label": "red", "answer": "blue", "images": 1}]
    assert "cropped to the boxes in md.json" in Path("report.html").read_text()


def test_report_overwrites_only_previous_report(shapes):
    shutil.copytree(shapes / "red", "data/red")
    Path("index.html").write_text("<title>mine</title>")
    result = run_dv_eval("data", "--report", "index.html")
    assert result.exit_code == 1 and "is not a dualview report" in result.stderr
    assert Path("index.html").read_text() == "<title>mine</title>" and not result.stdout
    assert run_dv_eval("data", "--report", "report.html").exit_code == 0
    assert run_dv_eval(shapes, "--report", "report.html").exit_code == 0
    assert "<dd>60</dd>" in Path("report.html").read_text()


def test_missing_training_record_is_reported(shapes):
    result = run_dv_eval(shapes, "--json", "--report", "report.html")
    assert json.loads(result.stdout)["trained_on"] is None
    for text in (result.stderr, Path("report.html").read_text()):
        assert "does not record its training images" in text
