"""Which library an object comes from, told without importing any, and the device that holds it."""

import sys
from typing import Any

import numpy as np

from betahat.errors import BetahatError, require
from betahat.numerics.device import Device


def is_instance(data: object, library: str, *classes: str) -> bool:
    """isinstance, without importing a library that cannot have made `data`."""
    module = sys.modules.get(library)
    return module is not None and isinstance(data, tuple([getattr(module, c, ()) for c in classes]))


def pandas_index(*candidates: Any) -> Any:
    """The index of the first that is a pandas frame or series, or else None."""
    for each in candidates:
        if type(each) is not np.ndarray and is_instance(each, "pandas", "DataFrame", "Series"):
            return each.index
    return None


def is_dask(data: object) -> bool:
    return type(data) is not np.ndarray and (
        is_instance(data, "dask.array", "Array")
        or is_instance(data, "dask.dataframe", "DataFrame", "Series")
    )


def is_device_array(data: object) -> bool:
    """An array of CuPy, PyTorch or another array-API library, even if it is on the CPU."""
    return not isinstance(data, np.ndarray | np.generic) and (
        (hasattr(type(data), "__array_namespace__") and hasattr(type(data), "__dlpack__"))
        or is_instance(data, "torch", "Tensor")
        or is_instance(data, "cupy", "ndarray")
    )


class _Torch(Device):
    def fetch(self, values: Any) -> np.ndarray:
        if values.dtype == self.xp.bfloat16:  # which NumPy lacks
            values = values.float()
        return values.numpy(force=True)


class _CuPy(Device):
    def fetch(self, values: Any) -> np.ndarray:
        return values.get()


def device_of(data: Any) -> Device:
    for library, held, kind in (("torch", "Tensor", _Torch), ("cupy", "ndarray", _CuPy)):
        if is_instance(data, library, held):
            compat = require("array_api_compat", "gpu", f"A {library} array")
            return kind(compat.array_namespace(data), data.device)
    return Device(data.__array_namespace__(), data.device)


def real_array(name: str, data: Any, device: Device) -> Any:
    """The user's array outside any graph of gradients, or a refusal if it is not real."""
    if is_instance(data, "torch", "Tensor"):
        if data.layout != device.xp.strided:
            raise BetahatError(f"{name} is a sparse tensor. Call to_dense() on it.")
        data = data.detach()
    if not device.xp.isdtype(data.dtype, ("bool", "integral", "real floating")):
        raise BetahatError(f"{name} holds {data.dtype} values, and must hold real numbers.")
    return data


def to_numpy(name: str, data: Any) -> Any:
    """A device's array copied to the host, and anything else as it is."""
    if not is_device_array(data):
        return data
    device = device_of(data)
    return device.fetch(real_array(name, data, device))


def check_polars(least: tuple[int, int], purpose: str) -> None:
    version = sys.modules["polars"].__version__
    if tuple(map(int, version.split(".")[:2])) < least:
        raise BetahatError(
            f"{purpose} needs polars {least[0]}.{least[1]} or later, and this is {version}. "
            "Run: pip install --upgrade polars"
        )
