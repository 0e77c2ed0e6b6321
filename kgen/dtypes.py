"""The element types of arrays and scalars."""

from typing import Any

import ml_dtypes
import numpy as np

ELEMENT_TYPES: dict[str, np.dtype[Any]] = {
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
    "i32": np.dtype(np.int32),
}
# These are for sizes and positions, packed weights and FP8 caches. `compute` has no arrays of them.
DTYPES: dict[str, np.dtype[Any]] = ELEMENT_TYPES | {
    "i64": np.dtype(np.int64),
    "u32": np.dtype(np.uint32),
    "u8": np.dtype(np.uint8),
    "e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
}


def float_info(dtype: str) -> Any:
    return ml_dtypes.finfo(DTYPES[dtype])  # type: ignore[no-untyped-call]


def is_float(dtype: str) -> bool:
    return dtype.startswith(("f", "bf", "e"))


def compute_type(dtype: str) -> str:
    """Narrow types compute in f32, and round once when they are stored."""
    return "f32" if dtype in ("f16", "bf16") else dtype
