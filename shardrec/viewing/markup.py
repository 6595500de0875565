"""HTML and SVG in which text can only ever be text."""

import html
from collections.abc import Iterable

from shardrec.errors import printable

_VOID = "img", "meta"


class Markup(str):
    """Text that has been escaped already, and goes into a page as it is."""


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """An element. Children are markup, text, or iterables of them. In attributes, `a_b` is "a-b" and `a_` is "a"."""
    listed = "".join(f' {key.rstrip("_").replace("_", "-")}="{_escaped(value)}"' for key, value in attributes.items())
    return Markup(f"<{name}{listed}>" + ("" if name in _VOID else f"{_joined(children)}</{name}>"))


def _joined(child: object) -> str:
    if isinstance(child, Markup):
        return child
    if isinstance(child, Iterable) and not isinstance(child, str):
        return "".join(map(_joined, child))
    return _escaped(child)


def _escaped(value: object) -> str:
    text = f"{value:.4g}" if isinstance(value, float) else str(value)
    return html.escape(text if text.isprintable() else printable(text))
