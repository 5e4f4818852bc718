"""Element types, which the library knows by their ONNX numbers."""

import functools
import importlib
from typing import Any

import numpy as np
import numpy.typing as npt

from subito import errors

STRING = 8

# By number: the name in ONNX, and the name in NumPy or ml_dtypes.
NAMES = {
    1: ("float", "float32"),
    2: ("uint8", "uint8"),
    3: ("int8", "int8"),
    4: ("uint16", "uint16"),
    5: ("int16", "int16"),
    6: ("int32", "int32"),
    7: ("int64", "int64"),
    8: ("string", "object"),
    9: ("bool", "bool"),
    10: ("float16", "float16"),
    11: ("double", "float64"),
    12: ("uint32", "uint32"),
    13: ("uint64", "uint64"),
    16: ("bfloat16", "bfloat16"),
    17: ("float8e4m3fn", "float8_e4m3fn"),
    18: ("float8e4m3fnuz", "float8_e4m3fnuz"),
    19: ("float8e5m2", "float8_e5m2"),
    20: ("float8e5m2fnuz", "float8_e5m2fnuz"),
    21: ("uint4", "uint4"),
    22: ("int4", "int4"),
    23: ("float4e2m1", "float4_e2m1fn"),
    24: ("float8e8m0", "float8_e8m0fnu"),
    25: ("uint2", "uint2"),
    26: ("int2", "int2"),
    27: ("float6e2m3", "float6_e2m3fn"),
    28: ("float6e3m2", "float6_e3m2fn"),
}
_NUMBERS = {numpy_name: number for number, (_, numpy_name) in NAMES.items()}
_FIRST_OUTSIDE_NUMPY = 16

# The library holds these as whole bytes, where ml_dtypes ignores the upper bits.
NARROW_INTEGERS = {21: np.uint8, 22: np.int8, 25: np.uint8, 26: np.int8}


def type_name(number: int, key: int = 0) -> str:
    """That of a tensor or, with the number of a key's type, of a map."""
    tensor = f"tensor({NAMES[number][0]})"
    return f"map({NAMES[key][0]},{tensor})" if key else tensor


@functools.cache
def to_numpy(number: int) -> np.dtype[Any]:
    name = NAMES[number][1]
    if number < _FIRST_OUTSIDE_NUMPY:
        return np.dtype(name)
    dtype: np.dtype[Any] = np.dtype(getattr(importlib.import_module("ml_dtypes"), name))
    return dtype


def to_number(element_type: npt.DTypeLike | int) -> int:
    """The number of a NumPy type. A number stands for itself."""
    number = element_type if isinstance(element_type, int) else _number(np.dtype(element_type))
    if number not in NAMES:
        raise errors.InvalidArgument(f"Subito has no element type {element_type}")
    return number


@functools.lru_cache(maxsize=64)  # NumPy takes microseconds to name a dtype.
def _number(dtype: np.dtype[Any]) -> int:
    return STRING if dtype.kind in "OSTU" else _NUMBERS.get(dtype.name, 0)
