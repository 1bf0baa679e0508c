import importlib.util

import numpy as np
import pytest
from PIL import Image

import xaibench


def read(root, **settings):
    dataset = xaibench.resolve("dataset", {"use": "folder", "root": root, **settings})
    (item,) = dataset.items()
    return dataset.read(item)


@pytest.mark.parametrize(
    ("tags", "settings", "expected"),
    [
        ({}, {}, [0, 1 / 3, 1]),
        ({"PhotometricInterpretation": "MONOCHROME1"}, {}, [1, 2 / 3, 0]),
        ({"WindowCenter": 1365.5, "WindowWidth": 101}, {}, [0, 0.5, 1]),
        ({"RescaleSlope": 1, "RescaleIntercept": -1365}, {"window": [-10, 30]}, [0, 0.25, 1]),
    ],
)
def test_dicom(tmp_path, tags, settings, expected):
    pydicom = pytest.importorskip("pydicom")
    scan = pydicom.Dataset()
    scan.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    scan.set_pixel_data(np.array([[0, 1365, 4095]] * 2, np.uint16), "MONOCHROME2", 12)
    scan.update(tags)
    scan.save_as(tmp_path / "IM0001", enforce_file_format=True)
    assert read(tmp_path, **settings).image[0, 0].tolist() == pytest.approx(expected)


def test_heic(tmp_path):
    pillow_heif = pytest.importorskip("pillow_heif")
    pillow_heif.from_pillow(Image.new("RGB", (64, 48), (204, 51, 0))).save(tmp_path / "a.HEIC")
    assert read(tmp_path).image[:, 9, 9].tolist() == pytest.approx([0.8, 0.2, 0], abs=0.03)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    (tmp_path / "a.dcm").touch()
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name: None if name == "pydicom" else find(name)
    )
    with pytest.raises(xaibench.InputError, match=r"pip install .*dicom"):
        read(tmp_path)
