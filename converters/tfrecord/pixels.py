"""Which features hold pixels, and in what form: as image files, as serialised tensors, or bare."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from shardrec import Image, InputError, UsageError
from shardrec.conversion import Picture, option, sniff, tfrecord

from ..common.images import image_field, segment_ids
from ..common.masks import MaskRules
from ..common.records import DEEPLAB_MASK, PictureOptions
from .features import SHAPE_HINT, BarePixels, Read, one_string, tensor
from .rules import FieldRule, FieldRules
from .survey import LONGEST_NAME
from .tfds import TfdsFeature

_PANOPTIC_MASK = "panoptic_image"  # TFDS's COCO has segment ids in the three channels of this image.
_DTYPES = "uint8", "uint16", "int16", "int32", "int64", "float16", "float32", "float64"
_MASK_DTYPE_OF_BYTES = {1: "uint8", 2: "uint16", 3: "uint8", 4: "int32", 8: "int64"}
_FEWEST_BYTES, _FEWEST_NUMBERS = 32, 64


@dataclass(frozen=True)
class PixelOptions(PictureOptions):
    shape: tuple[str, ...] = option(
        (), "[FEATURE=]HEIGHT,WIDTH[,CHANNELS] of bare pixels. Each is a number or a feature's name; one may be ?."
    )
    dtype: tuple[str, ...] = option((), "[FEATURE=]TYPE of bare pixels, such as uint16. Floats are stored as float32.")


class PictureFinder:
    """Finds the features that hold images and masks, and adds their rules."""

    def __init__(self, rules: FieldRules, options: PixelOptions, declared: Mapping[str, TfdsFeature]) -> None:
        self.rules, self.survey, self.options = rules, rules.survey, options
        self.declared = {name: each for name, each in declared.items() if each.kind in ("Image", "LabeledImage")}
        # These two hold each option by the name of its feature, or under "" where it is for all.
        self.shapes = {
            name: tuple(map(str.strip, text.split(","))) for name, text in _by_feature(options.shape).items()
        }
        self.dtypes = _by_feature(options.dtype)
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
        known_masks = [name for name, each in self.declared.items() if each.holds_ids(name) or name == _PANOPTIC_MASK]
        images, masks, main_mask = self.options.roles(forms, photographs, known_masks)
        for name in images:
            field, read = self._image(name, forms[name])
            rule = FieldRule(field, read, self.survey.filled(name), required=len(images) == 1)
            self.rules.add("image" if name == images[0] else name, rule, name)
            if name != images[0] and name not in self.options.image and field.channels != 3:
                self.rules.messages.append(f"{name!r} is read as an image. If it holds ids, give --mask {name}.")
        for name, rules in masks.items():
            self.rules.add("mask" if name == main_mask else name, self._mask(name, forms[name], rules), name)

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
        forms = self.survey.sampled(name, partial(self._form_in, name))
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
        if name in self.declared and self.declared[name].spec.get("dtype") == "float32":
            return Image(1, "float32"), partial(_floats_in_png, name)
        if form not in ("tensor", "bare"):
            field = image_field(self.survey.holding(name), read=lambda record: one_string(name, record.features()))
            return field, partial(one_string, name)
        read: Read = partial(tensor, name) if form == "tensor" else self._bare(name, self._bare_dtype(name))
        summary, examples = self.survey.features[name], self.survey.sampled(name, read)
        channels = 3 if any(math.prod(pixels.shape[2:]) == 3 for pixels in examples) else None
        return Image(channels, _stored_dtype(examples, summary.high if summary.kind == "int64" else 0)), read

    def _bare_dtype(self, name: str) -> str:
        """The type of an image's bare bytes. It is uint8 only where no other type would fit as well."""
        if given := self.dtypes.get(name) or self.dtypes.get(""):
            return given
        is_bytes = self.survey.features[name].kind == "bytes"
        depths = list(filter(None, self.survey.sampled(name, self._bare(name).depth))) if is_bytes else []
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

    def _mask(self, name: str, form: str, rules: MaskRules) -> FieldRule:
        if name in self.declared:
            rules = replace(rules, names=rules.names or self.declared[name].names)
        if name == DEEPLAB_MASK and rules.ignore is None:
            rules = replace(rules, ignore=255)
        summary, read = self.survey.features[name], self._mask_reader(name, form)
        if summary.kind == "int64":  # The survey has seen every value.
            rules, _ = rules.fitted([], [summary.low, summary.high])
        else:
            rules, _ = rules.fitted(self.survey.sampled(name, read), [2**16 - 1] if summary.has_16_bit_png else [])
        return FieldRule(rules.field(), partial(_with_rules, rules, read), self.survey.filled(name))

    def _mask_reader(self, name: str, form: str) -> Read:
        """How to read a mask's file or its array."""
        if name == _PANOPTIC_MASK and name in self.declared:
            return partial(_panoptic_ids, name)
        if form != "bare":
            return partial(tensor if form == "tensor" else one_string, name)
        bare = BarePixels(name, self.shapes.get(name) or self.shapes.get("", ())[:2])
        depth = min((each.values for each in self.survey.sampled(name, bare.depth) if each), default=1)
        return replace(bare, dtype=self.dtypes.get(name) or _MASK_DTYPE_OF_BYTES.get(depth, "uint8")).ids

    def _none_found(self) -> InputError:
        features = ", ".join(
            f"{name} (up to {summary.high:,} bytes)" if summary.kind == "bytes" else name
            for name, summary in sorted(self.survey.features.items())
        )
        cause = f"no feature holds image files, or pixels that fit a stated height and width. There are: {features}."
        return InputError(cause, hint=f"{SHAPE_HINT} Name the feature with --image.")


def _by_feature(settings: Sequence[str]) -> dict[str, str]:
    return {name: value for name, _, value in (setting.rpartition("=") for setting in settings)}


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
