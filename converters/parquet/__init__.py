"""Parquet files, such as a Hugging Face dataset in a folder or at hf://datasets/USER/NAME.

Images, class names, masks and objects are read as the dataset's features declare them, and every other column becomes
a field too. Boxes need --box-format.
"""

from dataclasses import dataclass

from shardrec.conversion import Listing, Source, option, require

from ..common.boxes import FORMATS
from ..common.images import is_image, sampled
from ..common.records import PictureOptions

_TAIL_BYTES = 1 << 16


@dataclass(frozen=True)
class Options(PictureOptions):
    config: str | None = option(None, "Which of the dataset's configs. By default, its default one.")
    box_format: str | None = option(None, "What a box's four numbers are.", tuple(FORMATS))
    skip_column: tuple[str, ...] = option((), "A column to leave out, such as objects.area. May be repeated.")


def recognises(source: Source) -> bool:
    """Beside image files, Parquet counts only if its footer mentions images."""
    files = [file for file in source.files if file.suffix == ".parquet"]
    tails = sampled(files, lambda file: file.read_range(max(file.size - _TAIL_BYTES, 0), _TAIL_BYTES), 4)
    return bool(files) and (not any(map(is_image, source.files)) or any(b'"Image"' in tail for tail in tails))


def describe(source: Source, options: Options) -> Listing:
    require("pyarrow", "parquet", "Reading Parquet")
    from .listing import ParquetSource

    return ParquetSource(source, options).listing()
