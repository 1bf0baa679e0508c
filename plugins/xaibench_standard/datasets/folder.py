"""Photos in class folders."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import xaibench
from xaibench.errors import listing
from xaibench_standard.datasets.files import PhotoFiles, files_below
from xaibench_standard.datasets.formats import is_photo
from xaibench_standard.datasets.matching import Marking, Source, masks_among, match, sources_in
from xaibench_standard.datasets.splits import Part, split_parts

_MVTEC_MASKS = "ground_truth"


class Folder(PhotoFiles):
    """Photos in one folder per class, optionally below train, val and test folders.

    A folder inside a class folder is part of that class. Photos outside any class folder are
    unlabelled. Hidden files and run folders are ignored, and other kinds of file are counted.
    """

    name = "folder"
    root: Path
    """The folder of photos."""

    def items(self) -> Iterator[xaibench.Item]:
        markings, _ = self._contents()
        parts = _split_folders(list(markings))
        for name, marking in markings.items():
            folders = list(name.parts[:-1])
            split = parts[folders.pop(0)] if parts and folders else None
            label = folders[0] if folders else None
            yield marking.item(str(name), label, self.root / name, split=split)

    def passed_over(self) -> dict[str, int]:
        _, unused = self._contents()
        return dict(Counter(map(_kind, unused)))

    def _contents(self) -> tuple[dict[PurePosixPath, Marking], list[Path]]:
        """The photos with their masks, and the files that are neither."""
        if not self.root.is_dir():
            raise xaibench.InputError(f"{self.root} is a file, not a folder.", ("root",))
        masks = self.masks
        if masks is None and (self.root / _MVTEC_MASKS).is_dir() and (self.root / "test").is_dir():
            masks = self.root / _MVTEC_MASKS
        files = list(files_below(self.root, frozenset([masks.resolve()] if masks else [])))
        images = list(filter(is_photo, files))
        beside = masks_among(images)
        photos = [image for image in images if image not in beside]
        if not photos:
            found = listing(sorted(set(map(_kind, files))))
            message = f"{self.root} holds no image files. Other kinds of file: {found}."
            raise xaibench.InputError(message, ("root",))
        if masks:
            sources = sources_in(masks, self.root, photos)
        else:
            sources = [Source(self._name(file), file) for file in sorted(beside)]
        names = list(map(self._name, photos))
        markings = match(names, sources) if masks or sources else {}
        used = {*photos, masks, *(file for marking in markings.values() for file in marking.files)}
        offered = dict.fromkeys([*files, *(source.file for source in sources)])
        unused = [file for file in offered if file not in used]
        return {name: markings.get(name, Marking()) for name in names}, unused

    def _name(self, file: Path) -> PurePosixPath:
        return PurePosixPath(file.relative_to(self.root).as_posix())


def _kind(unused: Path) -> str:
    if is_photo(unused):
        return "unmatched among the masks"
    return unused.suffix.lower() or "without an extension"


def _split_folders(photos: list[PurePosixPath]) -> dict[str, Part]:
    """The part that each top folder holds; empty if the top folders are classes."""
    inside: dict[str, set[str]] = defaultdict(set)
    for photo in photos:
        if len(photo.parts) > 1:
            inside[photo.parts[0]].update(photo.parts[1:-1][:1])
    parts = split_parts(inside)
    others = sorted(inside.keys() - parts.keys())
    if not others:
        return parts
    # One such name alone may be a class, as in train and car, unless both hold the same classes.
    shares_classes = any(
        len(inside[part] & inside[other]) > 1 for part in parts for other in others
    )
    if len(set(parts.values())) > 1 or shares_classes:
        raise xaibench.InputError(
            f"Beside the split folders stand others, which belong to no split: "
            f"{listing(others)}. Call them train, val or test, move them, or point `root` "
            "at one split.",
            ("root",),
        )
    return {}
