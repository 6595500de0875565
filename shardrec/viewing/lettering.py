"""Text in pictures, in whichever installed font has its characters."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from PIL import ImageDraw, ImageFont

from shardrec.errors import printable

SIZE, LINE = 13, 18  # Pixels.
_LONGEST = 400  # Characters. No picture has room for more.
_UNASSIGNED = "\U0010ffff"
_FONTS = (
    *("DejaVuSans.ttf", "NotoSansCJK-Regular.ttc", "wqy-microhei.ttc", "wqy-zenhei.ttc", "FreeSans.ttf"),  # Linux
    *("Arial Unicode.ttf", "Hiragino Sans GB.ttc", "AppleSDGothicNeo.ttc"),  # macOS
    *("segoeui.ttf", "msyh.ttc", "malgun.ttf", "Nirmala.ttf", "LeelawUI.ttf"),  # Windows
)


@dataclass(frozen=True)
class Lettering:
    """One line of text, ready to draw."""

    text: str
    font: Any

    @classmethod
    def fit(cls, text: str, room: float) -> "Lettering":
        """Shortened in the middle to `room` pixels. Characters that no font has are spelled as their codes."""
        text = printable(_shortened(text, _LONGEST))
        font = next((font for font in _fonts(text) if all(_has(font, c) for c in text)), None)
        if font is None:
            font = max(_fonts(text), key=lambda font: sum(_has(font, c) for c in text))
            text = "".join(c if _has(font, c) else c.encode("unicode_escape").decode() for c in text)
        shown, length = text, len(text)
        while length and (width := font.getlength(shown)) > room:
            length = min(length - 1, int(length * max(room, 0) / width) + 1)
            shown = _shortened(text, length) if length else ""
        return cls(shown, font)

    @property
    def width(self) -> int:
        return round(self.font.getlength(self.text))

    def draw(self, pen: ImageDraw.ImageDraw, left: float, top: float, color: tuple[int, ...]) -> None:
        """On a line `LINE` high."""
        pen.text((left, top + SIZE), self.text, color, self.font, anchor="ls")


def _shortened(text: str, length: int) -> str:
    """Keys tend to differ at their ends, so both ends stay."""
    return text if len(text) <= length else f"{text[: length // 2]}...{text[len(text) - (length + 1) // 2 :]}"


def _fonts(text: str) -> Iterator[Any]:
    scripts = dict.fromkeys(unicodedata.name(c, "?").split()[0].title() for c in text if c.isalpha())
    names = None, *_FONTS, *(f"NotoSans{script}-Regular.ttf" for script in scripts)
    return filter(None, map(_load, names))


@lru_cache
def _load(name: str | None) -> Any:
    """Pillow looks in the system's font folders. None is the Latin font that it ships with."""
    try:
        return ImageFont.truetype(name, SIZE) if name else ImageFont.load_default(SIZE)
    except OSError:
        return None


@lru_cache(4096)
def _has(font: Any, character: str) -> bool:
    """A font draws every character that it lacks as the same box."""
    plain = _unshaped(font)
    return character == " " or bytes(plain.getmask(character)) != bytes(plain.getmask(_UNASSIGNED))


@lru_cache
def _unshaped(font: Any) -> Any:
    """Shaping would give a lone accent something to sit on, and so another box."""
    if font.layout_engine == ImageFont.Layout.BASIC:
        return font
    return font.font_variant(layout_engine=ImageFont.Layout.BASIC)
