"""Which features hold pixels, and in what form: as image files, as serialised tensors, or bare."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from shardrec import Image, InputError, UsageError
from shardrec.conversion import Picture, option, sniff, tfrecord

from ..common.images import image_field, segment_ids
from ..common.masks import MaskOptions, MaskRules
from ..common.records import MASK_NAME, PictureOptions
from .bare import SHAPE_HINT, BarePixels
from .rules import FieldRule, FieldRules, Read, if_filled, one_string, tensor
from .survey import LONGEST_NAME, ExampleRecord

_DEEPLAB_MASK = "image/segmentation/class/encoded"
_PANOPTIC_MASK = "panoptic_image"  # TFDS's COCO has segment ids in the three channels of this image.
_DTYPES = "uint8", "uint16", "int16", "int32", "int64", "float16", "float32", "float64"
_MASK_DTYPE_OF_BYTES = {1: "uint8", 2: "uint16", 3: "uint8", 4: "int32", 8: "int64"}
_MOST_TRIED, _FEWEST_BYTES, _FEWEST_NUMBERS = 12, 32, 64


@dataclass(frozen=True)
class PixelOptions(MaskOptions, PictureOptions):
    shape: tuple[str, ...] = option(
        (), "[FEATURE=]HEIGHT,WIDTH[,CHANNELS] of bare pixels. Each is a number or a feature's name; one may be ?."
    )
    dtype: tuple[str, ...] = option((), "[FEATURE=]TYPE of bare pixels, such as uint16. Floats are stored as float32.")


class DeclaredPicture(NamedTuple):
    """What TFDS says of a feature that holds image files."""

    is_float: bool = False
    is_mask: bool = False
    names: list[str] | None = None


@dataclass(frozen=True)
class _FileInRecord:
    """An image file that is read only when it is wanted."""

    record: ExampleRecord
    name: str

    def read(self) -> bytes:
        return one_string(self.name, self.record.features())


class PictureFinder:
    """Finds the features that hold images and masks, and adds their rules."""

    def __init__(self, rules: FieldRules, options: PixelOptions, declared: Mapping[str, DeclaredPicture]) -> None:
        self.rules, self.survey, self.options, self.declared = rules, rules.survey, options, declared
        # These two hold each option by the name of its feature, or under "" where it is for all.
        self.shapes = {name: tuple(map(str.strip, text.split(","))) for name, text in _by_feature(options.shape)}
        self.dtypes = dict(_by_feature(options.dtype))
        for shape in self.shapes.values():
            if len(shape) not in (2, 3) or shape.count("?") > 1:
                raise UsageError(f"{','.join(shape)!r} is not a shape.", hint=SHAPE_HINT)
        if unknown := set(self.dtypes.values()).difference(_DTYPES):
            raise UsageError(f"dtype {min(unknown)!r} is not one of {', '.join(_DTYPES)}.")
        self.named = {*options.image, *options.mask, *self.shapes, *self.dtypes} - {""}
        sides = [side for shape in self.shapes.values() for side in shape if side != "?" and not side.isdecimal()]
        options.check_names(self.survey.features, *sorted(self.named), *sides)

    def add_all(self) -> None:
        forms = {name: form for name in self.rules.unused() if (form := self._form(name))}
        if not forms:
            raise self._none_found()
        photographs = {"image/encoded", *self.declared, *(name for name in forms if forms[name] == "jpeg")}
        known_masks = [name for name, each in self.declared.items() if each.is_mask or name == _PANOPTIC_MASK]
        images, masks = self.options.roles(list(forms), photographs, known_masks)
        for name in images:
            field, read = self._image(name, forms[name])
            rule = FieldRule(field, partial(if_filled, name, read), self.survey.filled(name), required=len(images) == 1)
            self.rules.add("image" if name == images[0] else name, rule, name)
            if name != images[0] and name not in self.options.image and field.channels != 3:
                self.rules.messages.append(f"{name!r} is read as an image. If it holds ids, give --mask {name}.")
        main = self._main_mask(masks)
        for name in masks:
            self.rules.add("mask" if name == main else name, self._mask(name, forms[name], name == main), name)

    def _main_mask(self, masks: list[str]) -> str | None:
        """The mask that becomes `mask`, and that the options for masks apply to."""
        if self.options.mask:
            return masks[0]
        if _DEEPLAB_MASK in masks:
            return _DEEPLAB_MASK
        if len(named := list(filter(MASK_NAME.search, masks))) == 1:
            return named[0]
        if replace(MaskRules.given(self.options), ignore=None) != MaskRules():
            raise UsageError("say which feature the options for masks apply to, with --mask.")
        return None

    def _tried(self, name: str, read: Read) -> list[Any]:
        """What `read` gives for a few of the records. The conversion reports those that it cannot read."""
        results = []
        for record in self.survey.spread(name, _MOST_TRIED):
            with suppress(InputError):
                results.append(read(record.features()))
        return results

    def _bare(self, name: str, dtype: str = "uint8") -> BarePixels:
        return BarePixels(name, self.shapes.get(name) or self.shapes.get("", ()), dtype)

    def _form(self, name: str) -> str | None:
        """The form of a feature's pixels in most of a few records: a file format, "tensor", "bare" or None."""
        summary, named = self.survey.features[name], name in self.named
        if summary.kind == "bytes":
            likely = max(summary.counts) == 1 and summary.high >= (LONGEST_NAME if summary.is_text else _FEWEST_BYTES)
        else:
            likely = summary.kind is not None and max(summary.counts) >= _FEWEST_NUMBERS and not self.declared
        if not (likely or named):
            return None
        forms = self._tried(name, partial(self._form_in, name))
        found = [form for form in forms if form]
        if found and 2 * len(found) >= len(forms):
            return max(found, key=found.count)
        return "bare" if named else None

    def _form_in(self, name: str, features: tfrecord.Features) -> str | None:
        values = features[name]
        if isinstance(values, list):
            if format := sniff(values[0]):
                return format
            if (array := tfrecord.tensor(values[0])) is not None:
                is_picture = array.ndim == 3 or (array.ndim == 2 and array.dtype.kind != "f" and min(array.shape) > 8)
                return "tensor" if name in self.named or (is_picture and array.dtype != np.float64) else None
        return "bare" if self._bare(name).depth(features) else None

    def _image(self, name: str, form: str) -> tuple[Image, Read]:
        if self.declared.get(name, DeclaredPicture()).is_float:
            return Image(1, "float32"), partial(_floats_in_png, name)
        if form not in ("tensor", "bare"):
            files = [_FileInRecord(record, name) for record in self.survey.spread(name, 256)]
            return image_field(files), partial(one_string, name)
        read: Read = partial(tensor, name) if form == "tensor" else self._bare(name, self._bare_dtype(name))
        summary, examples = self.survey.features[name], self._tried(name, read)
        channels = 3 if any(math.prod(pixels.shape[2:]) == 3 for pixels in examples) else None
        return Image(channels, _stored_dtype(examples, summary.high if summary.kind == "int64" else 0)), read

    def _bare_dtype(self, name: str) -> str:
        """The type of an image's bare bytes. It is uint8 only where no other type would fit as well."""
        if given := self.dtypes.get(name) or self.dtypes.get(""):
            return given
        is_bytes = self.survey.features[name].kind == "bytes"
        depths = list(filter(None, self._tried(name, self._bare(name).depth))) if is_bytes else []
        if not depths or any(depth == channels or (depth in (1, 3) and not channels) for depth, channels in depths):
            return "uint8"
        depth, channels = depths[0]
        choices = [
            f"--dtype {dtype} for {depth // size} channel{'s' * (depth > size)}"
            for dtype, size in {"uint8": 1, "uint16": 2, "float32": 4, "float64": 8}.items()
            if depth % size == 0 and (channels in (None, depth // size) or depth % channels)
        ]
        hint = f"Give {', or '.join(choices) or '--dtype'}."
        raise InputError(f"{name!r} has {depth} bytes a pixel, and nothing says of what type.", hint=hint)

    def _mask(self, name: str, form: str, is_main: bool) -> FieldRule:
        dtype, read = self._mask_values(name, form)
        rules = MaskRules.given(self.options) if is_main else MaskRules(ignore=self.options.ignore)
        if rules.colors or rules.remap or rules.threshold:
            rules, _ = rules.fitted(self._tried(name, read))
        else:
            names = rules.names or self.declared.get(name, DeclaredPicture()).names
            if dtype == "uint8" and len(names or ()) > 256:
                dtype = "uint16"
            rules = replace(rules, names=names, dtype=rules.dtype or dtype)
        if name == _DEEPLAB_MASK and rules.ignore is None:
            rules = replace(rules, ignore=255)
        read = partial(if_filled, name, partial(_with_rules, rules, read))
        return FieldRule(rules.field(), read, self.survey.filled(name))

    def _mask_values(self, name: str, form: str) -> tuple[str, Read]:
        """The type that holds a mask's values, and how to read its file or its array."""
        summary = self.survey.features[name]
        if name == _PANOPTIC_MASK and name in self.declared:
            return "int32", partial(_panoptic_ids, name)
        if form not in ("tensor", "bare"):
            file_dtype = "uint16" if summary.has_16_bit_png else "uint8"
            return "int32" if form == "tiff" else file_dtype, partial(one_string, name)
        read: Read = partial(tensor, name)
        if form == "bare":
            bare = BarePixels(name, self.shapes.get(name) or self.shapes.get("", ())[:2])
            depth = min((each.values for each in self._tried(name, bare.depth) if each), default=1)
            read = replace(bare, dtype=self.dtypes.get(name) or _MASK_DTYPE_OF_BYTES.get(depth, "uint8")).ids
        if summary.kind == "int64":
            return "uint8" if summary.low >= 0 and summary.high < 256 else "int32", read
        found = {pixels.dtype.name for pixels in self._tried(name, read)}
        return min(found) if len(found) == 1 and found <= {"uint8", "uint16", "int16"} else "int32", read

    def _none_found(self) -> InputError:
        features = ", ".join(
            f"{name} (up to {summary.high:,} bytes)" if summary.kind == "bytes" else name
            for name, summary in sorted(self.survey.features.items())
        )
        cause = f"no feature holds image files, or pixels that fit a stated height and width. There are: {features}."
        return InputError(cause, hint=f"{SHAPE_HINT} Name the feature with --image.")


def _by_feature(settings: Sequence[str]) -> list[tuple[str, str]]:
    """Each [FEATURE=]VALUE as a pair."""
    return [setting.rpartition("=")[::2] for setting in settings]


def _stored_dtype(examples: list[np.ndarray], highest: int) -> str:
    """The type in which to store an image. 8-bit pixels often travel as wide integers, and are narrowed again.

    `highest` is the highest value in all the records, if that is known. A later value that does not fit is refused.
    """
    dtype = examples[0].dtype if examples else np.dtype("uint8")
    if dtype.kind == "f":
        return "float32"
    highest = max([highest, *(pixels.max(initial=0) for pixels in examples)])
    was_narrow = dtype.kind in "ib" and dtype.itemsize != 2 and highest < 256
    return "uint8" if dtype == np.uint8 or was_narrow else "uint16"


def _floats_in_png(name: str, features: tfrecord.Features) -> np.ndarray:
    """TFDS stores the four bytes of each float as the channels of a PNG."""
    pixels = Picture.open(one_string(name, features)).pixels
    if pixels.shape[2] * pixels.itemsize != 4:
        raise InputError(f"{name!r} does not hold float32 pixels.")
    return pixels.view("<f4")


def _panoptic_ids(name: str, features: tfrecord.Features) -> np.ndarray:
    return segment_ids(Picture.open(one_string(name, features)))


def _with_rules(rules: MaskRules, read: Read, features: tfrecord.Features) -> Picture:
    return rules.read(read(features))
