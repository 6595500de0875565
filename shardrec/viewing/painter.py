"""One scene as a picture: its image, then masks, boxes, keypoints and names."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from PIL import Image as Pillow
from PIL import ImageDraw

from shardrec.errors import UsageError
from shardrec.fields import Boxes, Image, InstanceMasks, Keypoints, Label, Labels, Mask, Measurement
from shardrec.viewing.colors import Color, class_color, class_name, ink_on, measured, numbered, visible
from shardrec.viewing.lettering import LINE, Lettering
from shardrec.viewing.scenes import Scene, fitted

_BLANK, _BLACK, _WHITE = (226, 229, 234), (0, 0, 0), (255, 255, 255)
_SIDES = (0, 229, 255), (255, 140, 0)  # The colours of the first and the second point of each flip pair.
_SMALL_BOX = 20  # A name or a thick line would hide a box whose side has fewer pixels than this.
_NAMED_SHARE = 0.1  # Once names cover this share of a picture, no more are added.
_MOST_IDS = 40  # A mask with more unnamed values than this holds instance ids, which get no legend.


@dataclass(frozen=True)
class Style:
    opacity: float = 0.5
    names: bool = True
    bands: Sequence[int] | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.opacity <= 1:
            raise UsageError(f"opacity must be from 0 to 1, not {self.opacity}.")


class LegendEntry(NamedTuple):
    """A line of a legend. They sort by what they mark, then by label."""

    mark: str  # "area", "box", "point" or "stripes".
    label: int
    name: str
    color: Color


class Panel(NamedTuple):
    picture: Pillow.Image
    caption: list[str]  # The key and the labels, if it has them, then the size.
    legend: set[LegendEntry]


def paint(scene: Scene, height: int, width: int, style: Style) -> Panel:
    """The scene at its true aspect ratio, as large as fits within these bounds."""
    return _Painter(scene, fitted(scene.size, height, width), style).panel()


class _Painter:
    def __init__(self, scene: Scene, size: tuple[int, int], style: Style) -> None:
        self.scene, self.size, self.style = scene, size, style
        self.legend: set[LegendEntry] = set()
        self.taken = np.zeros(size, bool)  # The pixels that a name must not cover.
        self.has_image = bool(scene.names(Image) or scene.names(Measurement))
        own = scene.values[scene.backdrop].shape[:2] if scene.backdrop else size
        self.scale = np.divide(size, own)[::-1]  # The factors for x and y.

    def panel(self) -> Panel:
        scene = self.scene
        pixels, note = self._image()
        for name in scene.names(Mask):
            self._mask(pixels, scene.values[name], scene.fields[name])
        for name in scene.names(InstanceMasks):
            self._object_masks(pixels, name)
        picture = Pillow.fromarray(pixels)
        pen, tags = ImageDraw.Draw(picture), []
        for place, name in enumerate(scene.names(Boxes)):
            tags += self._boxes(pen, name, place)
        for name in scene.names(Keypoints):
            self._keypoints(pen, scene.values[name], scene.fields[name])
        self._names(pen, tags if self.style.names else [])
        size = "{}x{}".format(*scene.size) if scene.backdrop else "no image"
        return Panel(picture, [*filter(None, [scene.title, *self._labels()]), f"{size} {note}".strip()], self.legend)

    def _image(self) -> tuple[np.ndarray, str]:
        if not self.has_image:
            return np.full((*self.size, 3), _BLANK, np.uint8), ""
        name = self.scene.backdrop or ""
        if name in self.scene.names(Measurement):
            return self._measurement(np.atleast_3d(self.scene.values[name]), self.scene.fields[name])
        pixels, note = visible(self.scene.values[name], self.style.bands, self.scene.fields[name].dtype == "uint8")
        method = Pillow.Resampling.NEAREST if self.scale.min() >= 2 else Pillow.Resampling.BICUBIC
        return np.array(Pillow.fromarray(pixels).resize(self.size[::-1], method, reducing_gap=2)), note

    def _measurement(self, values: np.ndarray, field: Measurement) -> tuple[np.ndarray, str]:
        shrunk_y, shrunk_x = np.divide(self.scene.size, values.shape[:2])
        values = self._resized(values) * np.array(field.factors(shrunk_x, shrunk_y), float)  # At the stored size.
        missing = field.is_missing(values)
        pixels = np.full((*self.size, 3), _BLACK, np.uint8)
        if missing.any():
            self.legend.add(LegendEntry("area", -1, "missing", _BLACK))
        if missing.all():
            return pixels, ""
        pixels[~missing], note = measured(values[~missing])
        return pixels, note

    def _resized(self, ids: np.ndarray) -> np.ndarray:
        """A mask at the picture's size, by nearest pixel."""
        rows, columns = ((np.arange(new) * 2 + 1) * old // (2 * new) for old, new in zip(ids.shape[:2], self.size))
        return ids[rows][:, columns]

    def _mask(self, pixels: np.ndarray, mask: np.ndarray, field: Any) -> None:
        ids = self._resized(mask).astype(np.int64)
        present, places = np.unique(ids, return_inverse=True)
        entries = [LegendEntry("area", id, class_name(field, id), class_color(field, id)) for id in present.tolist()]
        shown = [entry.label != field.ignore and not _is_background(entry, field) for entry in entries]
        places = places.reshape(ids.shape)
        where, colors = np.array(shown)[places], np.array([entry.color for entry in entries], np.uint8)[places]
        self._tint(pixels, where, colors[where], _edges(ids)[where])
        if field.names or (len(entries) <= _MOST_IDS and field.item_type is not None):
            self.legend.update(entry for entry, keep in zip(entries, shown) if keep)
        if field.ignore in present:
            self._tint(pixels, ids == field.ignore, stripes(*self.size)[ids == field.ignore], False)
            self.legend.add(LegendEntry("stripes", 0, "ignored", _BLACK))

    def _tint(self, pixels: np.ndarray, where: np.ndarray, colors: Any, edges: Any) -> None:
        """Blend colours into some pixels. Edges are stronger, since that is where a misaligned mask shows."""
        opacity = self.style.opacity if self.has_image else 1.0
        share = np.where(edges, min(1.8 * opacity, 1), opacity).astype(np.float32)[..., None]
        pixels[where] = pixels[where] * (1 - share) + np.asarray(colors) * share + 0.5

    def _classes(self, owner: str | None, mark: str, count: int) -> list[LegendEntry] | None:
        """The class of each object, if they have any."""
        name = next((name for name in self.scene.names(Labels) if self.scene.fields[name].of == owner), None)
        if owner is None or name is None:
            return None
        field, labels = self.scene.fields[name], self.scene.values[name].astype(np.int64).tolist()
        if len(labels) != count:
            raise UsageError(f"there are {len(labels)} labels for {count} objects.", key=self.scene.title, field=name)
        return [LegendEntry(mark, label, class_name(field, label), class_color(field, label)) for label in labels]

    def _object_masks(self, pixels: np.ndarray, name: str) -> None:
        masks, owner = self.scene.values[name], self.scene.fields[name].of
        classes = self._classes(owner, "area", len(masks))
        for i, mask in enumerate(masks):
            if (where := self._resized(mask) > 0.5).any():
                self._tint(pixels, where, classes[i].color if classes else numbered(i), _edges(where)[where])
        if owner not in self.scene.values:  # No boxes will put these classes in the legend.
            self.legend.update(classes or ())

    def _boxes(self, pen: ImageDraw.ImageDraw, owner: str, place: int) -> list[tuple[list[int], LegendEntry]]:
        """Draw one field's boxes, and return those that have a class to be named."""
        corners = np.sort(np.nan_to_num(self.scene.values[owner].reshape(-1, 2, 2)) * self.scale, axis=1)
        corners = np.rint(corners - [[0], [1]]).clip(0, np.subtract(self.size[::-1], 1)).astype(np.int64)
        boxes = np.maximum.accumulate(corners, axis=1).reshape(-1, 4).tolist()
        classes = self._classes(owner, "box", len(boxes))
        entries = classes or [LegendEntry("box", -1, owner, numbered(place))] * len(boxes)
        for box, entry in zip(boxes, entries):
            pen.rectangle(box, outline=entry.color, width=1 if _side(box) < _SMALL_BOX else 2)
            if max(box[2] - box[0], box[3] - box[1]) < _SMALL_BOX:
                self._take(*box)
        self.legend.update(entries)
        return list(zip(boxes, classes or ()))

    def _names(self, pen: ImageDraw.ImageDraw, tags: list[tuple[list[int], LegendEntry]]) -> None:
        """Write the boxes' class names, largest box first. A name that has no free place is left to the legend."""
        height, width = self.size
        room = _NAMED_SHARE * height * width
        distinct = {(tuple(box), entry.name): entry for box, entry in tags}  # Two fields may hold the same object.
        for ((left, top, right, bottom), _), entry in sorted(distinct.items(), key=lambda tag: -_side(tag[0][0])):
            if room < 0 or _side([left, top, right, bottom]) < _SMALL_BOX:
                break
            text = Lettering.fit(entry.name, min(width - 6, 200))
            wide = text.width + 6
            x = max(min(left, width - wide), 0)
            for y in top - LINE, top, bottom + 1 - LINE, bottom + 1:
                if 0 <= y <= height - LINE and not self.taken[y : y + LINE, x : x + wide].any():
                    self._take(x - 1, y - 1, x + wide, y + LINE)
                    room -= wide * LINE
                    pen.rectangle((x, y, x + wide - 1, y + LINE - 1), entry.color)
                    text.draw(pen, x + 3, y, ink_on(entry.color))
                    break

    def _keypoints(self, pen: ImageDraw.ImageDraw, objects: np.ndarray, field: Any) -> None:
        """Draw points in a colour for each side, so that a wrong flip shows. Hidden points are rings."""
        sides = {point: side for pair in field.flip_pairs for side, point in enumerate(pair)}
        for points in objects:
            shown = np.isfinite(points).all(axis=1) & (points[:, 2:] > 0).all(axis=1)
            centres = points[shown, :2] * self.scale
            radius = 3 if len(centres) and np.ptp(centres, axis=0).max() > 60 else 2
            for number, (x, y) in zip(np.flatnonzero(shown).tolist(), centres.clip(-9, 1e5).tolist()):
                color = _SIDES[sides[number]] if number in sides else _WHITE
                fill, outline = (_BLACK, color) if (points[number, 2:] == 1).any() else (color, _BLACK)
                pen.ellipse((x - radius - 0.5, y - radius - 0.5, x + radius, y + radius), fill, outline)
                self._take(x - radius, y - radius, x + radius, y + radius)
                if number in sides:
                    name = field.names[field.flip_pairs[0][sides[number]]]
                    self.legend.add(LegendEntry("point", sides[number], f"side of {name}", color))

    def _take(self, *box: float) -> None:
        """Keep names out of a rectangle."""
        left, top, right, bottom = (max(round(edge), 0) for edge in box)
        self.taken[top : bottom + 1, left : right + 1] = True

    def _labels(self) -> list[str]:
        """A caption line for each field that labels the whole sample."""
        return [
            ", ".join(class_name(field, int(label)) for label in self.scene.values[name].ravel()[:20])
            for name in self.scene.names(Label)
            if (field := self.scene.fields[name]).of is None
        ]


def stripes(height: int, width: int) -> np.ndarray:
    """How ignored pixels look: no class has this pattern."""
    light = np.add.outer(np.arange(height), np.arange(width)) % 6 < 2
    return np.where(light[:, :, None], _WHITE, _BLACK).astype(np.uint8)


def _is_background(entry: LegendEntry, field: Any) -> bool:
    """Whether a class is the background, which is left clear unless the dataset gives it a colour."""
    return not field.colors and entry.name.strip("_").lower() in (("background",) if field.names else ("0",))


def _edges(ids: np.ndarray) -> np.ndarray:
    """Which pixels differ from one of their four neighbours."""
    padded = np.pad(ids, 1, "edge")
    neighbours = padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]
    return np.any([ids != neighbour for neighbour in neighbours], axis=0)


def _side(box: Sequence[int]) -> int:
    """The side of a square that has the box's area."""
    return math.isqrt((box[2] - box[0]) * (box[3] - box[1]))
