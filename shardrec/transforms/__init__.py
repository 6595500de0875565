"""Geometric transforms. A list of them becomes one decode and one resampling of only the pixels needed.

A new transform is a class in this package and a line here.
"""

from shardrec.transforms.base import Transform as Transform
from shardrec.transforms.crops import CenterCrop as CenterCrop
from shardrec.transforms.crops import RandomCrop as RandomCrop
from shardrec.transforms.crops import RandomResizedCrop as RandomResizedCrop
from shardrec.transforms.flips import RandomFlip as RandomFlip
from shardrec.transforms.resizes import RandomScale as RandomScale
from shardrec.transforms.resizes import Resize as Resize
from shardrec.transforms.resizes import ResizeShortest as ResizeShortest
from shardrec.transforms.to_source import boxes_to_source as boxes_to_source
from shardrec.transforms.to_source import mask_to_source as mask_to_source
from shardrec.transforms.to_source import points_to_source as points_to_source

__all__ = [name for name, value in list(globals().items()) if callable(value)]


def __dir__() -> list[str]:
    return sorted(__all__)
