"""Names in any script in figures, whose usual font lacks most of the world's letters."""

import functools
from contextlib import suppress
from typing import Any

_USUAL = "DejaVu Sans"


def make_legible(figure: Any) -> None:
    """Draw each letter in an installed font that has it, and else as its code, never as a box."""
    from matplotlib.text import Text

    for panel in figure.axes:
        for axis in (panel.xaxis, panel.yaxis):
            # Tick labels are written again from the formatter on every drawing.
            places = axis.get_majorticklocs()
            labels = axis.get_major_formatter().format_ticks(places)
            if any(_family_with(letter) != _USUAL for letter in "".join(labels)):
                axis.set_ticks(places, list(map(_drawable, labels)))
    for text in figure.findobj(Text):
        text.set_text(_drawable(text.get_text()))
        if others := {_family_with(letter) for letter in text.get_text()} - {_USUAL, None}:
            text.set_fontfamily([*text.get_fontfamily(), *sorted(map(str, others))])


def _drawable(text: str) -> str:
    return "".join(
        letter if _family_with(letter) else letter.encode("unicode_escape").decode()
        for letter in text
    )


@functools.cache
def _family_with(letter: str) -> str | None:
    """The name of an installed font that has the letter; the usual one if it does."""
    from matplotlib.font_manager import fontManager, get_font

    if letter == "\n" or " " <= letter <= "~":
        return _USUAL
    if letter < " " or "\ud800" <= letter <= "\udfff":  # a control code, or an undecodable byte
        return None
    upright = [font for font in fontManager.ttflist if font.style == "normal"]
    for font in sorted(upright, key=lambda font: (font.name != _USUAL, font.name)):
        # Last Resort has every letter, as a box.
        if not font.name.replace(" ", "").lstrip(".").startswith("LastResort"):
            with suppress(OSError, RuntimeError):  # removed since it was listed, or not scalable
                if get_font(font.fname).get_char_index(ord(letter)):
                    return font.name
    return None
