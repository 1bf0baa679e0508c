"""Which mask or annotation belongs to which photo."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from PIL import Image

import xaibench
from xaibench.errors import listing
from xaibench.image import IMAGE_SUFFIXES
from xaibench.names import composed
from xaibench_standard.datasets.annotation_files import (
    ANNOTATION_SUFFIXES,
    read_annotation,
    read_coco,
)
from xaibench_standard.datasets.annotations import Annotation
from xaibench_standard.datasets.files import files_below
from xaibench_standard.datasets.formats import is_photo

_MASK_WORD = r"masks?|gt|seg|segmentation|labels?|anno|annotation"
# What a mask's name adds to its photo's, as in 1_mask, 1_mask_2 or mask_1.
_AFFIX = re.compile(
    rf"[-_. ](?P<suffix>{_MASK_WORD})(?P<number>[-_ ]?\d+)?$|^(?P<prefix>{_MASK_WORD})[-_]"
)
# Folders that say what kind of file they hold, and so differ between a photo and its mask.
_KIND_FOLDER = re.compile(rf"images?|imgs?|jpegimages|photos|annotations|{_MASK_WORD}")
# Even a soft-edged mask is mostly a few shades. Hardly any photo is.
_MASK_SHADES, _MASK_SHARE = 8, 0.7
_FILES_LOOKED_AT = 5


@dataclass(frozen=True)
class Source:
    """A file, or an entry of a COCO file, that marks one photo."""

    name: PurePosixPath
    file: Path
    entry: Annotation | None = None


@dataclass(frozen=True)
class Marking:
    """A photo's mask image or its annotation, and the files that it comes from."""

    mask: Path | None = None
    annotation: Annotation | None = None
    files: tuple[Path, ...] = ()

    def item(self, name: str, label: str | None, path: Path, **fields: Any) -> xaibench.Item:
        """The item of the photo that it marks."""
        if annotation := self.annotation:
            fields["listed"] = fields.get("listed") or annotation.categories
            fields |= {"recipe": annotation, "marked": annotation.marked}
        return xaibench.Item(name, label, path, self.mask, **fields)

    @classmethod
    def from_file(cls, file: Path) -> "Marking":
        if file.suffix.lower() in ANNOTATION_SUFFIXES:
            return cls(annotation=read_annotation(file), files=(file,))
        return cls(mask=file, files=(file,))


def sources_in(masks: Path, root: Path, photos: Iterable[Path]) -> list[Source]:
    """All that the `masks` setting offers, apart from the photos themselves."""
    if masks.is_file():
        entries = _coco_sources(masks, root) if masks.suffix.lower() == ".json" else None
        if entries is None:
            message = f"{masks} is no COCO file. For a file per photo, give their folder."
            raise xaibench.InputError(message, ("masks",))
        return entries
    own, sources = set(photos), []
    stems = {_stem(photo.name) for photo in own}
    for file in files_below(masks):
        suffix = file.suffix.lower()
        if suffix == ".json" and _stem(file.name) not in stems:
            sources += _coco_sources(file, root) or []
        elif suffix in IMAGE_SUFFIXES | ANNOTATION_SUFFIXES and file not in own:
            sources.append(Source(PurePosixPath(file.relative_to(masks).as_posix()), file))
    return sources


def _coco_sources(file: Path, root: Path) -> list[Source] | None:
    if (entries := read_coco(file)) is None:
        return None
    sources = []
    for name, annotation in entries:
        beside = file.parent / name
        is_beside = beside.is_relative_to(root) and beside.is_file()
        place = beside.relative_to(root).as_posix() if is_beside else name
        sources.append(Source(PurePosixPath(place), file, annotation))
    return sources


def masks_among(images: list[Path]) -> set[Path]:
    """The images that are named after another one in their folder, and look like masks."""
    by_stem = defaultdict(list)
    for image in images:
        by_stem[image.parent, _stem(image.name)].append(image)
    by_naming: dict[str, list[Path]] = defaultdict(list)
    for (folder, stem), files in by_stem.items():
        if (affix := _AFFIX.search(stem)) and (folder, _AFFIX.sub("", stem, 1)) in by_stem:
            by_naming[affix["suffix"] or affix["prefix"]] += files
        elif len(files) == 2:  # 1.jpg and its mask, 1.png
            pngs = [file for file in files if file.suffix.lower() == ".png"]
            by_naming[".png"] += pngs if len(pngs) == 1 else []
    masks = set()
    for files in by_naming.values():
        sample = files[:: max(1, len(files) // _FILES_LOOKED_AT)]
        if 2 * sum(map(_looks_like_mask, sample)) > len(sample):
            masks.update(files)
    return masks


def _looks_like_mask(file: Path) -> bool:
    try:
        with Image.open(file) as picture:
            counts = picture.convert("L").histogram()
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return False
    return sum(sorted(counts)[-_MASK_SHADES:]) >= _MASK_SHARE * sum(counts)


def match(photos: list[PurePosixPath], sources: list[Source]) -> dict[PurePosixPath, Marking]:
    """By the whole path; failing that, by as much of it as both have, if that fits one photo."""
    by_place, by_stem = defaultdict(list), defaultdict(list)
    for photo in photos:
        by_place[_folders(photo), _stem(photo.name)].append(photo)
        by_stem[_stem(photo.name)].append(photo)
    exact, partial = defaultdict(list), defaultdict(list)
    for source in sources:
        stem, folders = _stem(source.name.name), _folders(source.name)
        if stem not in by_stem:
            stem = _AFFIX.sub("", stem, 1)
        if owners := by_place.get((folders, stem)):
            for photo in _named_in_full(owners, source):
                exact[photo].append(source)
            continue
        owners = [photo for photo in by_stem.get(stem, []) if _agree(_folders(photo), folders)]
        if len(owners := _named_in_full(owners, source)) > 1:
            raise xaibench.InputError(
                f"The mask of {source.name} fits several photos: {listing(owners)}. "
                "Give the masks the same folders as their photos.",
                ("masks",),
            )
        for photo in owners:
            partial[photo].append(source)
    if not exact and not partial:
        offered = listing((source.name for source in sources), 3)
        raise xaibench.InputError(
            f"No mask matches a photo. That of {photos[0]} would be named like it, with any "
            f"extension and perhaps _mask. Found: {offered}.",
            ("masks",),
        )
    return {photo: _marking(photo, found) for photo, found in (partial | exact).items()}


def _named_in_full(photos: list[PurePosixPath], source: Source) -> list[PurePosixPath]:
    """Of 1.jpg and 1.bmp, the mask 1.jpg.png belongs to the first alone."""
    return [photo for photo in photos if source.name.name.startswith(photo.name)] or photos


def _marking(photo: PurePosixPath, sources: list[Source]) -> Marking:
    sources = [source for source in sources if source.name.stem == photo.name] or sources
    files = tuple(source.file for source in sources)
    if len(sources) == 1:
        entry = sources[0].entry
        return Marking(annotation=entry, files=files) if entry else Marking.from_file(files[0])
    # Such as 1_mask.png and 1_mask_2.png: one file for each fault.
    affixes = (_AFFIX.search(_stem(file.name)) for file in files)
    numbered = [affix for affix in affixes if affix and affix["number"]]
    if len(numbered) >= len(files) - 1 and all(map(is_photo, files)):
        digests = tuple(hashlib.sha256(file.read_bytes()).hexdigest() for file in files)
        return Marking(annotation=Annotation(mask_files=files, mask_digests=digests), files=files)
    message = f"{photo} has more than one mask: {listing(files)}."
    raise xaibench.InputError(message, ("masks",))


def _stem(name: str) -> str:
    """Without its extensions, of which a mask may have two, as in 1.jpg.png."""
    path = PurePosixPath(composed(name).casefold())
    if path.suffix[1:].isdigit():
        return path.name
    inner = PurePosixPath(path.stem)
    return inner.stem if inner.suffix in IMAGE_SUFFIXES else inner.name


def _folders(path: PurePosixPath) -> tuple[str, ...]:
    return tuple(composed(folder).casefold() for folder in path.parts[:-1])


def _agree(first: tuple[str, ...], second: tuple[str, ...]) -> bool:
    """Whether one path is the other with some folders left out."""
    shorter, longer = sorted(
        ([name for name in path if not _KIND_FOLDER.fullmatch(name)] for path in (first, second)),
        key=len,
    )
    remaining: Iterator[str] = iter(longer)
    return all(folder in remaining for folder in shorter)
