"""Cues as data: the forms that stand in a spec, and in a finding's `entry`."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Discriminator, Tag

from xaibench.contracts import Parameters

LookName = Literal[
    "brightness",
    "contrast",
    "saturation",
    "colour",
    "vignette",
    "blur",
    "sharpness",
    "noise",
    "compression",
]
Corners = tuple[float, float, float, float]


def _in_order(box: Corners) -> Corners:
    left, top, right, bottom = box
    if not (0 <= left < right <= 1 and 0 <= top < bottom <= 1):
        raise ValueError("a box is [left, top, right, bottom], in fractions of the photo")
    return box


Box = Annotated[Corners, AfterValidator(_in_order)]


class Place(Parameters):
    """Whatever is in this box, on any photo."""

    box: Box


class Example(Parameters):
    """The thing in this box on this photo, wherever it appears."""

    like: str
    box: Box


class LookOf(Parameters):
    """A class's whole look: its tone, spectrum and framing."""

    look_of: str


def _form(given: Any) -> str:
    keys = dict(given) if isinstance(given, dict | Parameters) else None
    if keys is None:
        return "word"
    return next((key for key in ("like", "look_of") if key in keys), "box")


def _spelled(word: Any) -> Any:
    return {"color": "colour", "colour cast": "colour"}.get(str(word), word)


Entry = Annotated[
    Annotated[Literal["background", LookName], BeforeValidator(_spelled), Tag("word")]
    | Annotated[Place, Tag("box")]
    | Annotated[Example, Tag("like")]
    | Annotated[LookOf, Tag("look_of")],
    Discriminator(_form),
]


def as_data(entry: Entry) -> Any:
    return entry if isinstance(entry, str) else entry.model_dump(mode="json")
