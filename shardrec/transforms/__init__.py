"""Transforms. The geometric ones of a list become one decode and one resampling of only the pixels needed.

A new transform is a class in this package and a line here.
"""

from shardrec.transforms.base import Transform as Transform
from shardrec.transforms.colours import ColorJitter as ColorJitter
from shardrec.transforms.colours import Normalize as Normalize
from shardrec.transforms.colours import RandomGrayscale as RandomGrayscale
from shardrec.transforms.crops import CenterCrop as CenterCrop
from shardrec.transforms.crops import RandomCrop as RandomCrop
from shardrec.transforms.crops import RandomResizedCrop as RandomResizedCrop
from shardrec.transforms.crops import RandomSquareCrop as RandomSquareCrop
from shardrec.transforms.each_image import EachImage as EachImage
from shardrec.transforms.flips import RandomFlip as RandomFlip
from shardrec.transforms.mosaic import Mosaic as Mosaic
from shardrec.transforms.objects import KeepBoxes as KeepBoxes
from shardrec.transforms.pipeline import MultiView as MultiView
from shardrec.transforms.resizes import Letterbox as Letterbox
from shardrec.transforms.resizes import RandomScale as RandomScale
from shardrec.transforms.resizes import Resize as Resize
from shardrec.transforms.resizes import ResizeShortest as ResizeShortest
from shardrec.transforms.resizes import ScaleJitter as ScaleJitter
from shardrec.transforms.to_source import boxes_to_source as boxes_to_source
from shardrec.transforms.to_source import disparity_to_source as disparity_to_source
from shardrec.transforms.to_source import flow_to_source as flow_to_source
from shardrec.transforms.to_source import mask_to_source as mask_to_source
from shardrec.transforms.to_source import points_to_source as points_to_source

__all__ = [name for name, value in list(globals().items()) if callable(value)]


def __dir__() -> list[str]:
    return sorted(__all__)
