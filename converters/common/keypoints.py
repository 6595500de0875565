"""The rules for keypoints that all converters share: which points mirror each other, and what visibility means."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from shardrec import InputError, Keypoints
from shardrec.conversion import LayoutError, option

from .reporting import some

Words = tuple[str, ...]

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W_]")  # This divides forelegL1 into foreleg, L and 1.
_SIDES = {"left": "right", "right": "left", "l": "r", "r": "l", "左": "右", "右": "左"}
_SIDE = re.compile(r"left|right|^[lr左右]$")
_LEAST_SCORE = 0.5


@dataclass(frozen=True)
class KeypointOptions:
    keypoint_scores: bool = option(False, "A keypoint's third number is a score. From 0.5 up, the point is visible.")


def flip_pairs(names: Sequence[str]) -> list[tuple[int, int]]:
    """The numbers of the points whose names differ only in their side, such as left_eye, eyeL or lankle."""
    spellings = [tuple(word.lower() for word in _WORD.findall(name)) for name in names]
    repeats = Counter(spellings)
    unpaired = {words: point for point, words in enumerate(spellings) if repeats[words] == 1}
    pairs = []
    for mirror_images in (_with_sides_swapped, _with_one_letter_swapped):
        partners = {words: (unpaired.keys() & set(mirror_images(words))) - {words} for words in unpaired}
        for words, found in partners.items():
            other = min(found, default=words)
            if words in unpaired and found == {other} and partners[other] == {words}:
                pairs.append((unpaired.pop(words), unpaired.pop(other)))
    return sorted(pairs)


def _with_sides_swapped(words: Words) -> Iterator[Words]:
    yield tuple(_SIDE.sub(lambda side: _SIDES[side[0]], word) for word in words)


def _with_one_letter_swapped(words: Words) -> Iterator[Words]:
    """Each spelling in which an l or an r at either end of one word is changed to the other."""
    for place, word in enumerate(words):
        for end in {0, len(word) - 1}:
            if word[end] in "lr":
                changed = word[:end] + _SIDES[word[end]] + word[end + 1 :]
                yield (*words[:place], changed, *words[place + 1 :])


def flip_message(field: Keypoints) -> str:
    """A line for the report, so that the user can check the pairs."""
    if not field.flip_pairs:
        return f"No keypoints are paired, so a flip swaps none of: {some(field.names)}."
    pairs = [f"{field.names[int(first)]} and {field.names[int(second)]}" for first, second in field.flip_pairs]
    return f"Keypoints that a flip swaps: {some(pairs, 100)}."


def with_visibility(points: np.ndarray, scores: bool) -> np.ndarray:
    """Points of (x, y, third number) with 0, 1 or 2 as that number. With `scores`, it was a score from 0 to 1."""
    third = points[..., 2:]
    is_score = (third >= 0) & (third <= 1)
    if scores and is_score.all():
        return np.where(third >= _LEAST_SCORE, np.concatenate([points[..., :2], np.full_like(third, 2)], axis=-1), 0)
    if scores:
        raise InputError(f"a keypoint's score is {third[~is_score][0]:g}, which is not from 0 to 1.")
    unknown = ~np.isin(third, (-1, 0, 1, 2))
    if unknown.any():
        cause = f"a keypoint's visibility is {third[unknown][0]:g}, not 0 (unlabelled), 1 (hidden) or 2 (visible)."
        if is_score.all():
            raise LayoutError(cause, hint="If these are a model's scores, give --keypoint-scores.")
        raise InputError(cause)
    # Some tools mark an unlabelled point with a visibility of -1, or give it no coordinates.
    unlabelled = (third < 0) | ((third == 0) & np.isnan(points).any(axis=-1, keepdims=True))
    return np.where(unlabelled, 0, points)
