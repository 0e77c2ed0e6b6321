"""The element types of arrays and scalars."""

from typing import Any

import ml_dtypes
import numpy as np

DTYPES: dict[str, np.dtype[Any]] = {
    **{f"{sign}{8 * size}": np.dtype(f"{sign}{size}") for sign in "iu" for size in (1, 2, 4, 8)},
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
    "e4m3": np.dtype(ml_dtypes.float8_e4m3fn),  # The OCP form.
    "e5m2": np.dtype(ml_dtypes.float8_e5m2),
    "e4m3fnuz": np.dtype(ml_dtypes.float8_e4m3fnuz),
    "e5m2fnuz": np.dtype(ml_dtypes.float8_e5m2fnuz),
}
ELEMENT_TYPES = {name: DTYPES[name] for name in ("f16", "bf16", "f32", "f64", "i32")}  # Those that `compute` has.


def float_info(dtype: str) -> Any:
    return ml_dtypes.finfo(DTYPES[dtype])  # type: ignore[no-untyped-call]


def is_float(dtype: str) -> bool:
    return dtype.startswith(("f", "bf", "e"))


def compute_type(dtype: str) -> str:
    """Narrow types compute in f32, and round once when they are stored."""
    return "f32" if dtype in ("f16", "bf16") else dtype
