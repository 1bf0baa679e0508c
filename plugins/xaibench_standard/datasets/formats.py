"""Photos in formats that need an extra: DICOM and HEIC."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import xaibench
from xaibench.errors import Unreadable, need_extra
from xaibench.image import IMAGE_SUFFIXES, read_photo

_DICOM_SUFFIXES = {".dcm", ".dicom"}
_DICOM_PREAMBLE = 128
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"mif1", b"msf1")


def is_photo(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix in IMAGE_SUFFIXES or suffix in _DICOM_SUFFIXES:
        return True
    # Scanners name their files by a number or a dotted id, with no extension.
    has_no_extension = not suffix or suffix[1:].isdigit()
    return has_no_extension and path.name != "DICOMDIR" and _has_dicom_mark(_header(path))


def read(path: Path, mask: Path | Image.Image | None, **settings: Any) -> xaibench.Photo:
    """`read_photo`, with the formats of the extras."""
    header = _header(path)
    if _has_dicom_mark(header) or path.suffix.lower() in _DICOM_SUFFIXES:
        return _read_dicom(path, mask, settings)
    if header[4:8] == b"ftyp" and header[8:12] in _HEIC_BRANDS and b"avif" not in header[:32]:
        need_extra("heic", "pillow_heif")
        import pillow_heif

        pillow_heif.register_heif_opener()
    return read_photo(path, mask, **settings)


def _header(path: Path) -> bytes:
    try:
        with path.open("rb") as stream:
            return stream.read(_DICOM_PREAMBLE + 4)
    except OSError:
        return b""  # reading it as a photo gives the cause


def _has_dicom_mark(header: bytes) -> bool:
    return header[_DICOM_PREAMBLE:] == b"DICM"


def _read_dicom(
    path: Path, mask: Path | Image.Image | None, settings: dict[str, Any]
) -> xaibench.Photo:
    need_extra("dicom", "pydicom")
    import pydicom

    has_setting = bool(settings["bits"] or settings["window"])
    try:
        scan = pydicom.dcmread(path)
        frames = _dicom_values(scan, rescaled=not settings["bits"])
        is_deep = frames.dtype != np.uint8
        own_scale = _dicom_scale(scan, frames) if is_deep and not has_setting else {}
    except Exception as error:  # pydicom has no common class for its errors
        raise Unreadable(f"{path.name} can't be read as DICOM: {error}") from error
    if int(scan.get("NumberOfFrames") or 1) == 1:
        frames = frames[None]
    photo = read_photo(path, mask, decoder=lambda _: frames, **settings | own_scale)
    if "bits" in own_scale:  # a depth, unlike a window, doesn't say that the data fill it
        white = 2 ** own_scale["bits"] - 1
        photo = replace(photo, deep_range=(float(frames.min()), float(frames.max()), white))
    is_negative = scan.PhotometricInterpretation == "MONOCHROME1"
    return replace(photo, image=1 - photo.image if is_negative else photo.image, format="DICOM")


def _dicom_values(scan: Any, rescaled: bool) -> np.ndarray:
    """The stored values; or rescaled to the scanner's units, such as Hounsfield's."""
    from pydicom import pixels

    stored: np.ndarray = scan.pixel_array
    if scan.PhotometricInterpretation == "PALETTE COLOR":
        return np.asarray(pixels.apply_color_lut(stored, scan))
    in_units = pixels.apply_modality_lut(stored, scan) if rescaled else stored
    return stored if np.array_equal(in_units, stored) else in_units


def _dicom_scale(scan: Any, values: np.ndarray) -> dict[str, Any]:
    """The `window` or `bits` that the file itself gives."""
    if scan.get("WindowWidth") and scan.get("WindowCenter") is not None:
        centre, width = (float(np.ravel(v)[0]) for v in (scan.WindowCenter, scan.WindowWidth))
        # The standard's linear window.
        black = centre - width / 2
        return {"window": (black, black + max(width - 1, 1))}
    is_stored = values.dtype.kind == "u" and scan.PhotometricInterpretation != "PALETTE COLOR"
    return {"bits": int(scan.BitsStored)} if is_stored else {}
