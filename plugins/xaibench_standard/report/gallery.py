"""The photo browser's content: the photos that are on the page, and counts of all of them."""

import io
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlencode

import torch
from PIL import Image

import xaibench
from xaibench.contracts import PredictionRow, ResultRow, Run
from xaibench.image import (
    HEAT_COLOURS,
    SIGNED_COLOURS,
    coloured,
    encoded,
    resize,
    stretched,
    to_picture,
)
from xaibench_standard.report.embedding import data_address, embedded_size
from xaibench_standard.report.thumbnails import tile_size

_SMALLER_SIDES = (256, 192, 128)
"""If the stored photos don't fit on the page, they are shown at the first at which they do."""
_MAP_SIDE = 192
_CARD_BYTES, _SCORE_BYTES = 700, 150  # of markup
# Most signed values are a small part of the largest, and would be nearly white on a linear scale.
_SIGNED_GAMMA = 0.6


def has_classes(run: Run, model: str) -> bool:
    """Whether its predictions name classes, and aren't measurements."""
    known = {*run.index["models"][model]["classes"], "", None}
    said = {row["predicted"] for row in run.index["predictions"] if row["model"] == model}
    return all(one in known or known.issuperset(str(one).split(";")) for one in said)


class Gallery:
    """A card for each model and photo that is shown, and the sets that links have named."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._sets: dict[tuple[str, frozenset[str]], str] = {}
        self._classes = {
            name: set(model["classes"])
            for name, model in run.index["models"].items()
            if has_classes(run, name)
        }

    def address(self, photos: dict[str, Any]) -> str:
        """Where a `PhotoFilter` leads."""
        chosen = {key: photos.get(key) for key in ("model", "label", "predicted", "outcome")}
        if photos.get("images") is not None:
            members = (photos["title"], frozenset(photos["images"]))
            chosen["set"] = self._sets.setdefault(members, str(len(self._sets) + 1))
        return "#photos?" + urlencode({k: v for k, v in chosen.items() if v}, errors="replace")

    def cards(self, room: int) -> list[dict[str, Any]]:
        """Those with maps first. If room is short, maps give way, and wrong photos do so last."""
        index = self._run.index
        predictions = {(row["model"], row["image"]): row for row in index["predictions"]}
        queues = [[(model, name) for name in names] for model, names in index["thumbnails"].items()]
        places = list(filter(None, itertools.chain(*itertools.zip_longest(*queues))))
        rows: dict[tuple[str, ...], list[ResultRow]] = defaultdict(list)
        for table, results in (("maps", index["maps"]), ("scores", index["scores"])):
            for row in results:
                rows[table, row["model"], row["image"]].append(row)
        places.sort(
            key=lambda at: (predictions[at]["correct"] is not False, not rows["maps", *at]),
        )
        stored = [self._run.load(index["thumbnails"][model][name]) for model, name in places]
        made: list[dict[str, Any]] = []
        for place, files in zip(places, _fitted(stored, room // 2), strict=True):
            card: dict[str, Any] = {name: data_address(content) for name, content in files.items()}
            if (room := room - len(str(card)) - _CARD_BYTES) >= 0:
                made.append({**predictions[place], **card, "tiles": []})
        for card in made:
            maps, scores = (rows[kind, card["model"], card["image"]] for kind in ("maps", "scores"))
            has_several = len({row["target"] for row in maps}) > 1
            has_several |= ";" in (card["predicted"] or "")
            if room > 0:
                tiles = [_tile(self._run, row, scores, has_several) for row in maps]
                room -= len(str(tiles)) + _SCORE_BYTES * len(scores)
                card["tiles"] = tiles if room > 0 else []
            card["has_lost_maps"] = bool(maps) and not card["tiles"]
        return sorted(made, key=lambda card: not card["tiles"])

    def facts(self, cards: list[Any]) -> dict[str, Any]:
        """For the page's script: what each card is filtered by, and how many such photos exist."""
        predictions, sets = self._run.index["predictions"], {}
        for (title, members), number in self._sets.items():
            inside = (row for row in predictions if row["image"] in members)
            sets[number] = {
                "title": title,
                "cards": [n for n, card in enumerate(cards) if card["image"] in members],
                "counts": _counts((row["model"], _outcome(row)) for row in inside),
            }
        return {
            "cards": [self._kind(card) for card in cards],
            "counts": _counts(map(self._kind, predictions)),
            "sets": sets,
        }

    def _kind(self, row: PredictionRow) -> tuple[Any, ...]:
        """Its model, its outcome, the classes of its label and those of its prediction."""

        def named(text: str | None) -> tuple[str, ...]:
            if not text or row["model"] not in self._classes:
                return ()
            return (text,) if text in self._classes[row["model"]] else tuple(text.split(";"))

        return row["model"], _outcome(row), named(row["label"]), named(row["predicted"])


def _outcome(row: PredictionRow) -> str:
    return "" if row["correct"] is None else "right" if row["correct"] else "wrong"


def _counts(kinds: Iterable[tuple[Any, ...]]) -> list[tuple[Any, int]]:
    return list(Counter(kinds).items())


def _fitted(stored: list[dict[str, bytes]], room: int) -> list[dict[str, bytes]]:
    fitted = stored
    for side in _SMALLER_SIDES:
        if sum(embedded_size(files["photo"]) for files in fitted) <= room:
            break
        fitted = [files | {"photo": _shrunk(files["photo"], side)} for files in stored]
    return fitted


def _shrunk(content: bytes, side: int) -> bytes:
    picture = Image.open(io.BytesIO(content))
    picture.thumbnail((side, side))
    return encoded(picture, "JPEG", quality=75)


def _tile(run: Run, row: ResultRow, scores: list[ResultRow], names_target: bool) -> dict[str, Any]:
    place = (row["explainer"], row["target"], "ok")
    own = {
        score["metric"]: score["value"]
        for score in scores
        if (score["explainer"], score["target"], score["status"]) == place
    }
    tile: dict[str, Any] = {"explainer": row["explainer"], "scores": own, "note": row["note"]}
    if names_target:
        tile["target"] = run.index["models"][row["model"]]["classes"][row["target"]]
    if row["status"] != "ok":
        return tile | {"note": f"{row['status']}: {row['note']}"}
    try:
        attribution = run.attribution(row["model"], row["explainer"], row["image"], row["target"])
    except xaibench.InputError:
        return tile | {"note": "the stored map is damaged; run the spec again to restore it"}
    size = tile_size(attribution.heat.shape, _MAP_SIDE)
    tile["is_blank"] = bool(attribution.heat.max() == attribution.heat.min())
    tile["heat"] = _drawn(stretched(resize(attribution.heat, size)), HEAT_COLOURS)
    signed = stretched(resize(attribution.values.sum(0), size))
    if signed.min() < 0:
        tile["signed"] = _drawn_signed(signed)
    return tile


def _drawn(values: torch.Tensor, colours: str, subsampling: str = "4:2:0") -> str:
    picture = to_picture(coloured(values, colours))
    picture.save(stream := io.BytesIO(), "JPEG", quality=70, subsampling=subsampling)
    return data_address(stream.getvalue())


def _drawn_signed(values: torch.Tensor) -> str:
    """With a colour for every pixel, as JPEG would mix neighbouring red and blue into grey."""
    scaled = values.sign() * values.abs() ** _SIGNED_GAMMA / 2 + 0.5
    return _drawn(scaled, SIGNED_COLOURS, subsampling="4:4:4")


def legends() -> dict[str, str]:
    ramp = torch.linspace(0, 1, 128).expand(8, -1)
    return {"heat": _drawn(ramp, HEAT_COLOURS), "signed": _drawn_signed(2 * ramp - 1)}
