import json
from pathlib import Path

import numpy as np
import pytest
from pycocotools import mask as coco

import xaibench
from support import model_entry, photo_folder, save_image

# Every annotation here marks columns 6 to 15 of rows 4 to 8, on a photo of 40×20.
EXPECTED = np.zeros((20, 40), bool)
EXPECTED[4:9, 6:16] = True
CORNERS = [6, 4, 16, 4, 16, 9, 6, 9]
COMPRESSED = coco.encode(np.asfortranarray(EXPECTED, np.uint8))["counts"].decode()
VOC = """<annotation><size><width>{}</width><height>{}</height></size><object><bndbox>
<xmin>7</xmin><ymin>5</ymin><xmax>16</xmax><ymax>9</ymax></bndbox></object></annotation>"""


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(content if isinstance(content, str) else json.dumps(content))


def coco_file(names, *entries):
    images = [{"id": n, "file_name": v, "width": 40, "height": 20} for n, v in enumerate(names)]
    return {"images": images, "annotations": [{"image_id": 0} | entry for entry in entries]}


def labelme(kind, points, scale=1):
    shapes = [{"shape_type": kind, "points": (scale * np.reshape(points, (-1, 2))).tolist()}]
    return {"shapes": shapes, "imageWidth": 40 * scale, "imageHeight": 20 * scale}


def masks(**entry):
    dataset = xaibench.resolve("dataset", entry or {"use": "folder", "root": "p", "masks": "m"})
    return {item.name: dataset.read(item).mask for item in dataset.items()}


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    photo_folder(tmp_path / "p", "a", 3, (20, 40))


@pytest.mark.parametrize(
    "entry",
    [
        {"bbox": [6, 4, 10, 5], "segmentation": []},
        {"bbox": [0, 0, 40, 20], "segmentation": [CORNERS]},
        {"segmentation": {"size": [20, 40], "counts": [124, *[5, 15] * 9, 5, 491]}},
        {"segmentation": {"size": [20, 40], "counts": COMPRESSED}},
    ],
)
def test_coco(entry):
    write("c.json", coco_file(["C:\\shots\\a\\0.png", "1.png"], entry))
    for dataset in ({"use": "folder", "root": "p"}, {"use": "table", "file": "t.csv", "root": "p"}):
        write("t.csv", "image,label\na/0.png,a\na/1.png,a\na/2.png,a")
        marked, empty, unlisted = masks(**dataset, masks="c.json").values()
        np.testing.assert_array_equal(marked, EXPECTED)
        assert not empty.any()
        assert unlisted is None


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a/0.xml", VOC.format(40, 20)),
        ("0.xml", VOC.format(0, 0)),
        ("labels/a/0.txt", "3 0.275 0.325 0.25 0.25\n\n"),
        ("0.txt", "0 0.15 0.2 0.4 0.2 0.4 0.45 0.15 0.45"),
        ("0.json", labelme("polygon", CORNERS)),
        ("0.json", labelme("rectangle", [16, 9, 6, 4], scale=2)),
    ],
)
def test_a_file_for_each_photo(name, content):
    write(f"m/{name}", content)
    write("m/classes.txt", "crack")
    np.testing.assert_array_equal(masks()["a/0.png"], EXPECTED)


def test_circles_points_and_hairlines():
    write("m/0.json", labelme("circle", [20, 10, 20, 18]))
    write("m/1.json", labelme("point", [3, 2]))
    write("m/2.txt", "0 0.5 0.5 0.001 1")
    circle, point, hairline = masks().values()
    assert circle.sum() == pytest.approx(64 * np.pi, rel=0.05)
    assert point.nonzero().tolist() == [[2, 3]]
    assert hairline.sum() == 20


def test_yolo_in_pixels_is_refused():
    write("m/0.txt", "0 11 6 10 5")
    with pytest.raises(xaibench.InputError, match=r"0\.txt can't be read as YOLO: line 1"):
        masks()


def test_a_name_that_fits_two_photos_is_refused(tmp_path):
    photo_folder(tmp_path / "p", "b", 1)
    write("m/0.txt", "")
    with pytest.raises(xaibench.InputError, match=r"several photos: a/0\.png, b/0\.png"):
        masks()


def test_masks_beside_their_photos_are_found_and_joined(tmp_path):
    left = EXPECTED & (np.arange(40) < 9)
    save_image(tmp_path / "p/a/0_mask.png", left)
    save_image(tmp_path / "p/a/0_mask_1.png", EXPECTED & ~left)
    save_image(tmp_path / "p/a/1_GT.bmp", EXPECTED)
    (tmp_path / "p/a/2_label.png").write_bytes((tmp_path / "p/a/0.png").read_bytes())
    found = masks(use="folder", root="p")
    assert list(found) == ["a/0.png", "a/1.png", "a/2.png", "a/2_label.png"]
    np.testing.assert_array_equal([found["a/0.png"], found["a/1.png"]], [EXPECTED] * 2)


def test_a_whole_mvtec_category(tmp_path):
    photo_folder(tmp_path / "nut/train", ["good"], 1, (20, 40))
    photo_folder(tmp_path / "nut/test", ["good", "bent"], 1, (20, 40))
    save_image(tmp_path / "nut/ground_truth/bent/0_mask.png", EXPECTED)
    assert {name: m is not None for name, m in masks(use="folder", root="nut").items()} == {
        "test/bent/0.png": True,
        "test/good/0.png": False,
        "train/good/0.png": False,
    }


def test_a_redrawn_box_recomputes_one_score():
    def run(box):
        entries = {"bbox": box}, {"bbox": [1, 1, 5, 5], "image_id": 1}
        write("c.json", coco_file(["0.png", "1.png"], *entries))
        dataset = {"use": "folder", "root": "p", "masks": "c.json"}
        spec = {"dataset": dataset, "models": [model_entry(classes=2) | {"classes": ["a", "b"]}]}
        return xaibench.run(spec | {"explainers": ["gradient"], "metrics": ["iou", "hoyer"]})

    assert run([6, 4, 10, 5]).manifest["computed"] == 9
    assert run([6, 4, 20, 5]).manifest["computed"] == 1
