"""`xaibench export`: each map of a run as an overlay on its photo, at the photo's own size."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import torch
from PIL import Image, PngImagePlugin

import xaibench
from xaibench import InputError, Preprocessing
from xaibench.contracts import Run
from xaibench.errors import PLUGIN_ERRORS, check_among, listing, reason
from xaibench.image import stretched
from xaibench.keys import digest
from xaibench.names import free_stem

_MAKER = ("Software", "xaibench export")
"""The PNG text by which an earlier export is told from someone else's file."""
_RUN_AGAIN = "Run the spec again into this run's folder: only what changed is computed."

Place = tuple[str, str, str, int]
"""A map's model, explainer, image and target."""


def export(run: Run, folder: Path, explainer: str | None) -> list[Path]:
    """Write FOLDER/MODEL/EXPLAINER/IMAGE.png. A bad photo is an error after the rest are done."""
    check_among([explainer], run.index["explainers"], "explainer of this run")
    files = {place: folder / name for place, name in _names(run) if explainer in (None, place[1])}
    if not files:
        raise InputError(f"The run has no maps{f' of {explainer}' if explainer else ''} to export.")
    if "pixels" not in run.index:
        raise InputError(f"This run is too old to tell whether its photos changed. {_RUN_AGAIN}")
    dataset, items = _dataset(run)
    _check_destination(run, folder, list(files.values()), list(items.values()))
    by_photo, problems, written = defaultdict(list), [], []
    for place in files:
        by_photo[place[2]].append(place)
    for name, places in by_photo.items():
        try:
            image = _unchanged_photo(dataset, items.get(name), run.index["pixels"][name])
        except PLUGIN_ERRORS as error:
            problems.append(f"{name} ({reason(error)})")
            continue
        for place in places:
            preprocessing = Preprocessing(**run.index["models"][place[0]]["preprocessing"])
            _save(
                full_size_overlay(image, run.attribution(*place).heat, preprocessing), files[place]
            )
            written.append(files[place])
    if problems:
        raise InputError(
            f"{len(written)} of {len(files)} overlays were written. These photos aren't as the "
            f"run saw them: {listing(problems, 5)}. Put them back. Or else: {_RUN_AGAIN}"
        )
    return written


def full_size_overlay(
    image: torch.Tensor, heat: torch.Tensor, preprocessing: Preprocessing
) -> Image.Image:
    """What a crop hid from the model is plain grey, so that it isn't read as "no heat"."""
    seen = preprocessing.unfit_map(torch.ones_like(heat), image) > 0.5
    whole = preprocessing.unfit_map(stretched(heat), image).clamp(0, 1)
    picture = xaibench.overlay(image, whole)
    if seen.all():
        return picture
    grey = xaibench.overlay(image.mean(0).expand(3, -1, -1))
    return Image.composite(picture, grey, Image.fromarray(seen.numpy()))


def _names(run: Run) -> Iterator[tuple[Place, str]]:
    """Each map's file, named after its photo; and after its class where a photo has several."""
    maps = run.maps[run.maps["status"] == "ok"]
    has_several = maps.duplicated(["model", "explainer", "image"], keep=False)
    taken: set[str] = set()
    for row, names_class in zip(maps.itertuples(), has_several, strict=True):
        photo = PurePosixPath(row.image)
        stem = f"{row.model}/{row.explainer}/{row.image.removesuffix(photo.suffix)}"
        if names_class:
            stem += f"-{run.index['models'][row.model]['classes'][int(row.target)]}"
        yield (
            (row.model, row.explainer, row.image, int(row.target)),
            f"{free_stem(stem, taken)}.png",
        )


def _dataset(run: Run) -> tuple[xaibench.Dataset, dict[str, xaibench.Item]]:
    try:
        dataset = xaibench.resolve("dataset", run.manifest["spec"]["dataset"])
        return dataset, {item.name: item for item in dataset.items()}
    except PLUGIN_ERRORS as error:
        raise InputError(
            f"The run's photos can't be found. {reason(error)} If they have moved, correct the "
            f"spec. {_RUN_AGAIN} A dataset from a plugin file needs --plugin."
        ) from error


def _unchanged_photo(
    dataset: xaibench.Dataset, item: xaibench.Item | None, pixels: str
) -> torch.Tensor:
    if item is None:
        raise InputError("it is gone")
    image = dataset.read(item).image
    if digest(image) != pixels:
        raise InputError("it has changed")
    return image


def _check_destination(
    run: Run, folder: Path, files: list[Path], items: list[xaibench.Item]
) -> None:
    folder, photos = folder.resolve(), [item.path.resolve() for item in items if item.path]
    # Datasets pass over run folders, so a place inside one is safe.
    if photos and not folder.is_relative_to(run.folder.resolve()):
        with suppress(ValueError):  # photos on several drives have no common folder
            root = Path(os.path.commonpath([photo.parent for photo in photos]))
            if root != root.parent and any(file.resolve().is_relative_to(root) for file in files):
                raise InputError(
                    f"The overlays would lie among the photos in {root}, where the next run "
                    "could take them for photos. Choose a folder outside it."
                )
    if foreign := [file for file in files if os.path.lexists(file) and not _is_overlay(file)]:
        raise InputError(
            f"Nothing was written, as xaibench didn't make these files: {listing(foreign, 3)}. "
            "Choose another folder."
        )


def _is_overlay(file: Path) -> bool:
    with suppress(OSError), Image.open(file) as picture:
        return not file.is_symlink() and picture.info.get(_MAKER[0]) == _MAKER[1]
    return False


def _save(picture: Image.Image, file: Path) -> None:
    text = PngImagePlugin.PngInfo()
    text.add_text(*_MAKER)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        picture.save(file, "PNG", pnginfo=text, compress_level=1)
    except OSError as error:
        raise InputError(f"{file} can't be written: {error.strerror}.") from error
