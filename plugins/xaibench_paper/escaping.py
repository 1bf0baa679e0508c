"""Any text as LaTeX source that prints it, in ASCII and without a package."""

import re
import unicodedata

_COMMANDS = {
    **{special: f"\\{special}" for special in "#$%&_{}"},
    # In braces, as a row's end would take these as its options.
    **{option: f"{{{option}}}" for option in "[]*"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "×": r"\ensuremath{\times}",
    "–": r"\textendash{}",
    "ß": r"\ss{}",
    "ø": r"\o{}",
    "ł": r"\l{}",
    "æ": r"\ae{}",
    "ε": r"\ensuremath{\varepsilon}",
    "λ": r"\ensuremath{\lambda}",
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))
_GREEK = "αβγδζηθικμνξπρστυφχψω"


def escaped(text: str) -> str:
    """A letter that LaTeX's own fonts lack becomes its code, such as U+732B."""
    source = "".join(map(_letter, unicodedata.normalize("NFC", text)))
    # Two hyphens would join into a dash.
    return re.sub("-(?=-)", "-{}", source)


def _letter(letter: str) -> str:
    if letter in _COMMANDS:
        return _COMMANDS[letter]
    if " " <= letter <= "~":
        return letter
    if letter.isspace():
        return " "
    if letter in _GREEK:
        return rf"\ensuremath{{\{unicodedata.name(letter).split()[-1].lower()}}}"
    base, *marks = list(unicodedata.normalize("NFD", letter))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{base}}}"
    return f"U+{ord(letter):04X}"
