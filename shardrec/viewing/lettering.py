"""Text in pictures, in whichever installed font has its characters."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from PIL import ImageDraw, ImageFont

from shardrec.errors import printable

SIZE, LINE = 13, 18  # The font's size and a line's height, in pixels.
_LONGEST = 400  # No picture has room for more characters than this.
_UNASSIGNED = "\U0010ffff"
# Pillow looks for these in the system's font folders. They are the usual ones of Linux, macOS and Windows.
_FONTS = "DejaVuSans.ttf", "NotoSansCJK-Regular.ttc", "Arial Unicode.ttf", "segoeui.ttf", "msyh.ttc", "malgun.ttf"


@dataclass(frozen=True)
class Lettering:
    """One line of text, ready to draw."""

    text: str
    font: ImageFont.FreeTypeFont

    @classmethod
    def fit(cls, text: str, room: float) -> "Lettering":
        """The text, shortened in the middle to `room` pixels. Characters that no font has become their codes."""
        text = printable(_shortened(text, _LONGEST))
        font = _load(None)
        if not text.isascii():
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
        """Draw the text on a line that is `LINE` pixels high."""
        pen.text((left, top + SIZE), self.text, color, self.font, anchor="ls")


def _shortened(text: str, length: int) -> str:
    """Keys tend to differ at their ends, so both ends stay."""
    return text if len(text) <= length else f"{text[: length // 2]}...{text[len(text) - (length + 1) // 2 :]}"


def _fonts(text: str) -> Iterator[ImageFont.FreeTypeFont]:
    """Pillow's own font, and the installed ones that may have the text's characters. Noto has one for each script."""
    scripts = dict.fromkeys(unicodedata.name(c, "?").split()[0].title() for c in text if c.isalpha())
    return filter(None, map(_load, [None, *_FONTS, *(f"NotoSans{script}-Regular.ttf" for script in scripts)]))


@lru_cache
def _load(name: str | None) -> Any:
    try:
        return ImageFont.truetype(name, SIZE) if name else ImageFont.load_default(SIZE)
    except OSError:
        return None


@lru_cache(4096)
def _has(font: ImageFont.FreeTypeFont, character: str) -> bool:
    """A font draws every character that it lacks as the same box, unless shaping adds something for it to sit on."""
    is_unshaped = font.layout_engine == ImageFont.Layout.BASIC
    unshaped = font if is_unshaped else font.font_variant(layout_engine=ImageFont.Layout.BASIC)
    return character == " " or bytes(unshaped.getmask(character)) != bytes(unshaped.getmask(_UNASSIGNED))
