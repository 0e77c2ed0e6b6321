"""The element types of arrays and scalars."""

import importlib
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np

NUMPY_NAMES = {
    **{f"{sign}{bits}": f"{word}{bits}" for sign, word in (("i", "int"), ("u", "uint")) for bits in (8, 16, 32, 64)},
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
    "e4m3": "float8_e4m3fn",  # The OCP form.
    "e5m2": "float8_e5m2",
    "e4m3fnuz": "float8_e4m3fnuz",
    "e5m2fnuz": "float8_e5m2fnuz",
}
ELEMENT_TYPES = ("f16", "bf16", "f32", "f64", "i32")  # Those that `compute` has.


@cache
def _dtype(name: str) -> np.dtype[Any]:
    package = np if hasattr(np, name) else importlib.import_module("ml_dtypes")
    scalar: type[np.generic] = getattr(package, name)
    return np.dtype(scalar)


class _Dtypes(Mapping[str, np.dtype[Any]]):
    """`ml_dtypes` takes as long to import as a small spec does to build, so it waits until a value needs it."""

    def __getitem__(self, name: str) -> np.dtype[Any]:
        return _dtype(NUMPY_NAMES[name])

    def __iter__(self) -> Iterator[str]:
        return iter(NUMPY_NAMES)

    def __len__(self) -> int:
        return len(NUMPY_NAMES)


DTYPES = _Dtypes()


def size_of(dtype: str) -> int:
    """In bytes."""
    return 1 if dtype.startswith("e") else int(dtype.lstrip("bfiu")) // 8


def float_info(dtype: str) -> Any:
    return importlib.import_module("ml_dtypes").finfo(DTYPES[dtype])


def is_float(dtype: str) -> bool:
    return dtype.startswith(("f", "bf", "e"))


def compute_type(dtype: str) -> str:
    """Narrow types compute in f32, and round once when they are stored."""
    return "f32" if dtype in ("f16", "bf16") else dtype
