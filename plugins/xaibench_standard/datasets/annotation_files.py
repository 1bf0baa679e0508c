"""Reading COCO, VOC, YOLO and LabelMe files."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

import xaibench
from xaibench.names import composed
from xaibench_standard.datasets.annotations import Annotation, Shape, coco_region

ANNOTATION_SUFFIXES = {".json", ".xml", ".txt"}
_CIRCLE_CORNERS = 64
# A larger id is a database's key, and no position among a network's outputs.
_LARGEST_ID = 2000
# Tools let a shape reach a little over the edge; a value past this is in pixels.
_LARGEST_FRACTION = 1.5


def read_annotation(file: Path) -> Annotation:
    """One photo's VOC, YOLO or LabelMe file."""
    match file.suffix.lower():
        case ".xml":
            with _reading(file, "VOC"):
                return _voc(ElementTree.parse(file).getroot())
        case ".txt":
            with _reading(file, "YOLO"):
                lines = file.read_text("utf-8-sig").splitlines()
                return Annotation(tuple(_yolo_shapes(lines)), in_fractions=True)
    with _reading(file, "LabelMe"):
        content = json.loads(file.read_bytes())
        size = _size(content.get("imageWidth"), content.get("imageHeight"))
        return Annotation(tuple(map(_named_labelme_shape, content["shapes"])), size)


def read_coco(file: Path) -> list[tuple[str, Annotation]] | None:
    """Each photo's name and annotation, or None if the file is JSON of another kind."""
    with _reading(file, "COCO"):
        content = json.loads(file.read_bytes())
        if not (isinstance(content, dict) and {"images", "annotations"} <= content.keys()):
            return None
        by_image = defaultdict(list)
        for entry in content["annotations"]:
            by_image[str(entry["image_id"])].append(entry)
        names = {
            str(one["id"]): composed(str(one["name"])) for one in content.get("categories", ())
        }
        categories = _by_position(names)
        return [
            (
                image["file_name"].replace("\\", "/"),
                replace(_coco(image, by_image[str(image["id"])], names), categories=categories),
            )
            for image in content["images"]
        ]


def _by_position(names: dict[str, str]) -> tuple[str, ...]:
    """Ids that the file skips are named by their number."""
    if not names or not all(key.isdigit() and int(key) <= _LARGEST_ID for key in names):
        return ()
    return tuple(names.get(str(n), str(n)) for n in range(max(map(int, names)) + 1))


@contextmanager
def _reading(file: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError, AttributeError, ElementTree.ParseError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise xaibench.InputError(f"{file} can't be read as {kind}: {cause}.", ("masks",)) from None


def _size(width: Any, height: Any) -> tuple[int, int] | None:
    size = (round(float(width or 0)), round(float(height or 0)))
    return size if all(size) else None


def _coco(
    image: dict[str, Any], entries: list[dict[str, Any]], names: dict[str, str]
) -> Annotation:
    shapes, run_lengths, objects = [], [], []
    for entry in entries:
        outline, number = entry.get("segmentation"), str(entry.get("category_id", ""))
        box = Shape("box", _coco_box(entry), names.get(number, number), bool(entry.get("iscrowd")))
        objects.append(box)
        if outline and isinstance(outline, dict):
            run_lengths.append(
                {"size": outline["size"], "counts": outline["counts"], "label": box.label}
            )
        elif outline and any(outline):
            polygons = outline if isinstance(outline[0], list) else [outline]
            shapes += [Shape("polygon", polygon, box.label) for polygon in polygons if polygon]
        else:
            shapes.append(box)
    size = _size(image.get("width"), image.get("height"))
    return Annotation(tuple(shapes), size, run_lengths=tuple(run_lengths), objects=tuple(objects))


def _coco_box(entry: dict[str, Any]) -> tuple[float, ...]:
    """Its corners; without a `bbox`, those of its outline."""
    outline = entry.get("segmentation")
    if entry.get("bbox") or not (outline and any(outline)):
        left, top, width, height = map(float, entry["bbox"])
        return left, top, left + width, top + height
    if isinstance(outline, dict):
        places = np.argwhere(coco_region(outline, outline["size"]))[:, ::-1]
        return (*places.min(0), *places.max(0) + 1) if len(places) else (0, 0, 0, 0)
    points = np.hstack(outline).reshape(-1, 2)
    return (*points.min(0), *points.max(0))


def _voc(root: ElementTree.Element) -> Annotation:
    if root.tag != "annotation":
        raise ValueError(f"it starts with <{root.tag}>, not <annotation>")
    shapes = []
    for thing in root.findall("object"):
        box = {side.tag: side.text or "" for side in thing.findall("bndbox/*")}
        left, top, right, bottom = (float(box[side]) for side in ("xmin", "ymin", "xmax", "ymax"))
        name, is_difficult = thing.findtext("name") or "", thing.findtext("difficult") == "1"
        # VOC counts pixels from 1, and includes both ends.
        shapes.append(Shape("box", (left - 1, top - 1, right, bottom), name, is_difficult))
    size = _size(root.findtext("size/width"), root.findtext("size/height"))
    return Annotation(tuple(shapes), size)


def _yolo_shapes(lines: Iterable[str]) -> Iterator[Shape]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        label, *words = line.split()
        label, values = label.removesuffix(".0"), list(map(float, words))
        if len(values) < 4 or max(values) > _LARGEST_FRACTION:
            raise ValueError(f"line {number} is no class with a box or polygon in fractions")
        if len(values) % 2:
            values.pop()  # a detector's confidence
        if len(values) > 4:
            yield Shape("polygon", tuple(values), label)
        else:
            x, y, width, height = values
            corners = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
            yield Shape("box", corners, label)


def _named_labelme_shape(shape: dict[str, Any]) -> Shape:
    return replace(_labelme_shape(shape), label=str(shape.get("label") or ""))


def _labelme_shape(shape: dict[str, Any]) -> Shape:
    points = tuple(value for point in shape["points"] for value in point)
    match shape.get("shape_type") or "polygon":
        case "rectangle" if len(points) == 4:
            return Shape("box", points)
        case "polygon" | "rectangle" | "rotation" | "oriented_rectangle":
            return Shape("polygon", points)
        case "line" | "linestrip" | "point":
            return Shape("line", points)
        case "circle":
            centre, on_rim = shape["points"]
            angles = np.linspace(0, 2 * math.pi, _CIRCLE_CORNERS, endpoint=False)
            rim = math.dist(centre, on_rim) * np.stack([np.cos(angles), np.sin(angles)], axis=1)
            return Shape("polygon", tuple((rim + centre).ravel()))
        case other:
            raise ValueError(f"shapes of the type '{other}' aren't supported; export mask images")
