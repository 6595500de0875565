"""Users' values as arrays of numbers, with no value changed on the way."""

import numpy as np

from shardrec.errors import InputError


def as_array(value: object) -> np.ndarray:
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"the value is not an array: {error}") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"expected numbers, not {value!r:.60}.")
    return array


def cast(array: np.ndarray, dtype: str) -> np.ndarray:
    """A copy in `dtype`. Floats round to a float type; any other change of value is refused."""
    widens_unsigned = array.dtype.kind != "i" and np.can_cast(array.dtype, dtype) and np.dtype(dtype).kind != "f"
    if array.dtype == dtype or widens_unsigned:
        return array.astype(dtype, order="C")
    with np.errstate(all="ignore"):
        result = array.astype(dtype, order="C")
    changed = np.isfinite(result) != np.isfinite(array) if result.dtype.kind == "f" else result != array
    if changed.any():
        raise InputError(f"{dtype} cannot hold the value {array[changed].flat[0]}.", hint="Declare a wider dtype.")
    return result
