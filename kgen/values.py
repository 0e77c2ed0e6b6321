"""Scalars and arrays as users hand them to `kgen run`."""

import math
import re
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kgen.dtypes import DTYPES
from kgen.emulator import floats
from kgen.errors import KgenError, Place, suggest

TYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}
# The .npy format has no names for these, so they are stored as unsigned integers.
_STORED_AS_BITS = {dtype for dtype in DTYPES.values() if not issubclass(dtype.type, np.number)}


def type_named(name: str) -> np.dtype[Any]:
    if name not in DTYPES:
        raise KgenError(f"{name!r} is not a type", None, suggest(name, DTYPES))
    return DTYPES[name]


def scalar(value: object, dtype: np.dtype[Any]) -> np.generic:
    """A number, or a string of hexadecimal bits, as that type. What does not fit is refused."""
    bits = 8 * dtype.itemsize
    is_integer = dtype.kind in "iu"
    match value:
        case str() if re.fullmatch("0x[0-9a-fA-F]+", value) and int(value, 16) < 2**bits:
            return _from_bits(int(value, 16), dtype)
        # PTX calls every integer parameter unsigned, so either reading of the bits is accepted.
        case int() if is_integer and -(2 ** (bits - 1)) <= value < 2**bits:
            return _from_bits(value % 2**bits, dtype)
        case int() | float() if not is_integer and (isinstance(value, float) or value.bit_length() < 1024):
            rounded: np.generic = floats.convert(np.array([float(value)]), dtype)[0]
            if math.isfinite(rounded.item()) or not math.isfinite(value):
                return rounded
    raise KgenError(f"{value!r} is not a value of type {TYPE_NAMES[dtype]}")


def load_array(path: Path, dtype: np.dtype[Any] | None = None) -> NDArray[Any]:
    """With a `dtype`, the file holds that type, or its bits as unsigned integers of the same width."""
    place = Place(str(path))
    try:
        # Mapping checks the header's shape against the file's size, and cannot unpickle.
        array = np.array(np.lib.format.open_memmap(path, mode="r"))
    except OSError as error:
        raise KgenError(f"cannot read it: {error.strerror}", place) from None
    except (ValueError, OverflowError, TokenError) as error:
        remedy = "write it with numpy.save; for bf16 or fp8, save a view as unsigned integers"
        raise KgenError(f"not a whole .npy file of numbers ({error})", place, remedy) from None
    array = array.astype(array.dtype.newbyteorder("="), order="C", copy=False)
    if dtype is None or array.dtype == dtype:
        return array
    if array.dtype.kind in "uV" and array.itemsize == dtype.itemsize:
        return array.view(dtype)
    raise KgenError(f"it holds {array.dtype}, not {TYPE_NAMES[dtype]}", place, "convert it, or change `type`")


def save_array(path: Path, array: NDArray[Any]) -> None:
    with path.open("wb") as file:
        np.save(file, array.view(f"u{array.itemsize}") if array.dtype in _STORED_AS_BITS else array, False)


def _from_bits(bits: int, dtype: np.dtype[Any]) -> np.generic:
    value: np.generic = np.frombuffer(bits.to_bytes(dtype.itemsize, "little"), dtype)[0]
    return value
