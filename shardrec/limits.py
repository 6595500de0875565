"""The limits of the format. Each is checked before anything is allocated."""

from shardrec.errors import InputError

MAX_IMAGE_VALUES = 2**31  # height x width x channels
MAX_CHANNELS = 2**16 - 1
MAX_VALUE_BYTES = 2**32 - 1  # one field of one sample, as stored
MAX_KEY_BYTES = 4096
MAX_PERIMETER = 2**22  # pixels round one object's polygons
MAX_NESTING = 64  # of lists and dicts in metadata


def check_image_shape(height: int, width: int, channels: int = 1) -> None:
    if min(height, width, channels) < 1:
        raise InputError(f"an image of {height}x{width}x{channels} has no pixels.")
    if height * width * channels > MAX_IMAGE_VALUES or channels > MAX_CHANNELS:
        raise InputError(
            f"an image of {height}x{width}x{channels} is over the limit of "
            f"{MAX_IMAGE_VALUES:,} values and {MAX_CHANNELS:,} channels."
        )
