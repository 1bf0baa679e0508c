import pytest
import torch

import xaibench
from support import cli, model_entry, photo_folder, save_image, write_spec

GREY = torch.full((3, 8, 8), 0.5)


def listed(root, *names, **options):
    for name in names:
        save_image(root / name, GREY, format="PNG")
    dataset = xaibench.resolve("dataset", {"use": "folder", "root": root, **options})
    return {item.name: item for item in dataset.items()}


def test_clutter_is_ignored_and_a_nested_folder_is_part_of_its_class(tmp_path):
    clutter = ["a/desktop.ini", "a/.DS_Store", "a/._1.jpg", "a/Thumbs.db", "__MACOSX/a/1.jpg"]
    clutter += [".ipynb_checkpoints/1.png", "a/.ipynb_checkpoints/1-checkpoint.png"]
    items = listed(tmp_path, "a/1.JPG", "a/new/2.webp", "b/1.tiff", *clutter)
    assert {name: item.label for name, item in items.items()} == {
        "a/1.JPG": "a",
        "a/new/2.webp": "a",
        "b/1.tiff": "b",
    }


def test_ready_made_splits(tmp_path):
    items = listed(tmp_path, "Train/a/1.png", "valid/a/2.png", "test/b/3.png")
    assert {(item.split, item.label) for item in items.values()} == {
        ("train", "a"),
        ("val", "a"),
        ("test", "b"),
    }
    with pytest.raises(xaibench.InputError, match="belong to no split: extra"):
        listed(tmp_path, "extra/a/4.png")


def test_a_class_may_be_called_train(tmp_path):
    assert {item.label for item in listed(tmp_path, "train/1.png", "car/1.png").values()} == {
        "train",
        "car",
    }


def test_masks_match_by_path_whatever_the_extension_and_are_never_a_class(tmp_path):
    names = [
        "a/1.jpg",
        "a/2.v1.jpg",
        "a/3.jpg",
        "b/1.jpg",
        "masks/a/1.png",
        "masks/a/2.v1.bmp",
        "masks/a/3.jpg.png",
    ]
    items = listed(tmp_path, *names, masks=tmp_path / "masks")
    found = {name: item.mask and item.mask.name for name, item in items.items()}
    assert found == {
        "a/1.jpg": "1.png",
        "a/2.v1.jpg": "2.v1.bmp",
        "a/3.jpg": "3.jpg.png",
        "b/1.jpg": None,
    }


def test_masks_that_match_nothing_are_an_error(tmp_path):
    save_image(tmp_path / "masks/2_mask.png", GREY)
    with pytest.raises(xaibench.InputError, match="No mask matches"):
        listed(tmp_path / "photos", "a/1.png", masks=tmp_path / "masks")


def test_links_are_followed_but_not_in_circles(tmp_path):
    save_image(tmp_path / "elsewhere/1.png", GREY)
    (root := tmp_path / "photos").mkdir()
    (root / "a").symlink_to(tmp_path / "elsewhere")
    (root / "a/again").symlink_to(root)
    assert list(listed(root)) == ["a/1.png"]


def test_a_run_folder_among_the_photos_is_no_class(tmp_path):
    spec = {"dataset": {"use": "folder", "root": photo_folder(tmp_path)}, "models": [model_entry()]}
    assert len(xaibench.run(spec | {"analyses": ["classification"]}).predictions) == 6
    assert list(tmp_path.glob("runs/run/figures/*.png"))
    assert len(listed(tmp_path)) == 6


@pytest.mark.parametrize(
    "splits",
    [
        {"train2017": "train", "val2017": "val"},
        {"Training Set": "train", "evaluation": "test"},
        {"train": "train", "eval": "val", "testset": "test"},
    ],
)
def test_other_names_of_splits(tmp_path, splits):
    items = listed(tmp_path, *(f"{folder}/a/1.png" for folder in splits))
    assert {name.partition("/")[0]: item.split for name, item in items.items()} == splits


def test_a_folder_with_the_training_classes_is_no_class(tmp_path):
    with pytest.raises(xaibench.InputError, match="belong to no split: unseen"):
        listed(tmp_path, "train/a/1.png", "train/b/1.png", "unseen/a/1.png", "unseen/b/1.png")


def test_other_files_are_counted_in_the_terminal_and_the_report(tmp_path):
    spec = write_spec(tmp_path)
    for name in ("a/1.CR2", "b/1.cr2", "notes.pdf", "a/Thumbs.db"):
        (tmp_path / "photos" / name).touch()
    sentence = "Passed over 3 files: 2 .cr2, 1 .pdf."
    assert sentence in cli("run", spec).stdout
    assert sentence in (tmp_path / "runs/spec/report.html").read_text("utf-8")
