"""Photos in class folders."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import xaibench
from xaibench_standard.datasets.splits import SPLIT_NAMES

_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}


class Folder(xaibench.Dataset):
    """Photos in one folder per class, optionally below train, val and test folders.

    A folder inside a class folder is part of that class. Photos outside any class folder are
    unlabelled. Hidden files, other kinds of file and run folders are passed over.
    """

    name = "folder"
    root: Path
    """The folder of photos."""
    masks: Path | None = None
    """A parallel tree of masks, matched by path whatever the extension."""

    def items(self) -> Iterator[xaibench.Item]:
        paths = _images_below(self.root, "root", besides=self.masks)
        masks = self._matched_masks(paths)
        has_splits = _has_splits({path.parts[0] for path in paths if len(path.parts) > 1})
        for path in paths:
            folders = list(path.parts[:-1])
            split = SPLIT_NAMES[folders.pop(0).lower()] if has_splits and folders else None
            label = folders[0] if folders else None
            yield xaibench.Item(str(path), label, self.root / path, masks.get(path), split)

    def _matched_masks(self, photos: list[PurePosixPath]) -> dict[PurePosixPath, Path]:
        if self.masks is None:
            return {}
        by_stem = defaultdict(list)
        for mask in _images_below(self.masks, "masks", besides=self.root):
            by_stem[_stem(mask)].append(mask)
            if mask.with_suffix("").suffix.lower() in xaibench.IMAGE_SUFFIXES:  # a.jpg.png
                by_stem[_stem(mask.with_suffix(""))].append(mask)
        matched = {}
        for photo in photos:
            found = by_stem[_stem(photo)]
            found = [mask for mask in found if str(mask).startswith(str(photo))] or found
            if len(found) > 1:
                message = f"{photo} has more than one mask: {xaibench.listing(found)}."
                raise xaibench.InputError(message, ("masks",))
            if found:
                matched[photo] = self.masks / found[0]
        if not matched:
            raise xaibench.InputError(
                f"No mask matches a photo. The mask of {photos[0]} would be "
                f"{self.masks / photos[0].with_suffix('.png')}, with any extension.",
                ("masks",),
            )
        return matched


def _stem(path: PurePosixPath) -> str:
    return xaibench.composed(str(path.with_suffix(""))).casefold()


def _has_splits(folders: set[str]) -> bool:
    others = sorted(folder for folder in folders if folder.lower() not in SPLIT_NAMES)
    if others and len(folders) - len(others) > 1:
        raise xaibench.InputError(
            f"Beside the split folders stand others, which belong to no split: "
            f"{xaibench.listing(others)}. Move them, or point `root` at one split.",
            ("root",),
        )
    return not others


def _images_below(root: Path, key: str, besides: Path | None) -> list[PurePosixPath]:
    if not root.is_dir():
        raise xaibench.InputError(f"{root} is a file, not a folder.", (key,))
    seen = frozenset([besides.resolve()] if besides else [])
    paths = [PurePosixPath(file.relative_to(root).as_posix()) for file in _walk(root, seen)]
    if not paths:
        raise xaibench.InputError(f"{root} holds no image files.", (key,))
    return paths


def _walk(folder: Path, seen: frozenset[Path]) -> Iterator[Path]:
    """Follows links to folders, but not in circles."""
    seen |= {folder.resolve()}
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
            continue
        if not entry.is_dir():
            if entry.suffix.lower() in xaibench.IMAGE_SUFFIXES:
                yield entry
        elif entry.resolve() not in seen and not xaibench.is_run_folder(entry):
            yield from _walk(entry, seen)
