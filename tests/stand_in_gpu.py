"""A GPU for tests. Its arrays compute with NumPy, but refuse what CuPy's refuse and offer only what CuPy's offer."""

import inspect
import operator
from contextlib import nullcontext
from functools import reduce
from types import SimpleNamespace

import cupy
import cupyx.scipy.fft
import numpy as np
import scipy.fft

from frazil.compute.jit import PORTABLE_KERNELS


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, values):
        assert values.dtype.kind in "biufc", values.dtype
        self.values = values

    def __array__(self, *arguments, **options):
        raise TypeError("a device array was read as a host array")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        assert hasattr(cupy, ufunc.__name__), ufunc
        return wrapped(getattr(ufunc, method)(*bare(inputs), **bare(options)))

    def __array_function__(self, function, types, arguments, options):
        twin = reduce(getattr, [*function.__module__.split(".")[1:], function.__name__], cupy)
        if inspect.isfunction(twin):
            inspect.signature(twin).bind(*arguments, **options)
        if function in (np.asarray, np.array):
            return wrapped(np.array(bare(arguments[0], True), *arguments[1:], **options))
        return wrapped(function(*bare(arguments), **bare(options)))

    def __getattr__(self, name):
        if name.startswith("_") or not hasattr(cupy.ndarray, name):
            raise AttributeError(name)
        found = getattr(self.values, name)
        if name in ("shape", "size", "ndim", "dtype", "itemsize", "nbytes", "flags"):
            return found
        return (
            (lambda *more, **options: wrapped(found(*bare(more), **bare(options))))
            if callable(found)
            else wrapped(found)
        )

    def __getitem__(self, index):
        return wrapped(self.values[bare(index, True)])

    def __setitem__(self, index, value):
        self.values[bare(index, True)] = bare(value)

    def __len__(self):
        return len(self.values)

    def __float__(self):
        return float(self.values)

    def __int__(self):
        return operator.index(self.values)

    def __bool__(self):
        return bool(self.values)


def bare(value, host_allowed=False):
    if isinstance(value, tuple | list):
        return type(value)(bare(item, host_allowed) for item in value)
    if isinstance(value, dict):
        return {name: bare(item, host_allowed) for name, item in value.items()}
    if isinstance(value, np.ndarray) and not host_allowed:
        raise TypeError("a host array was used with a device array")
    return value.values if isinstance(value, DeviceArray) else value


def wrapped(value):
    if isinstance(value, tuple):
        return tuple(map(wrapped, value))
    return DeviceArray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


class _Fft:
    __ua_domain__ = "numpy.scipy.fft"

    @staticmethod
    def __ua_function__(method, arguments, options):
        if not isinstance(arguments[0], DeviceArray):
            return NotImplemented
        inspect.signature(getattr(cupyx.scipy.fft, method.__name__)).bind(*arguments, **options)
        return wrapped(method(*bare(arguments), **options))


scipy.fft.register_backend(_Fft)


def as_kernel_sees(value):
    """Host arguments are copied, so a kernel that wrote to one would be found out."""
    if isinstance(value, tuple):
        return tuple(map(as_kernel_sees, value))
    return value.copy() if isinstance(value, np.ndarray) else bare(value)


class StandInGpu:
    """Kernels run as compiled for the CPU. `launched` has an example of the arguments of each."""

    name = bus_address = "stand-in"
    arrays = SimpleNamespace(
        ndarray=DeviceArray,
        asarray=lambda array: array if isinstance(array, DeviceArray) else DeviceArray(np.array(array)),
        asnumpy=lambda array: np.array(bare(array, True), order="C"),
        zeros=lambda shape, dtype: DeviceArray(np.zeros(shape, dtype)),
        empty=lambda shape, dtype: DeviceArray(np.empty(shape, dtype)),
    )

    def __init__(self):
        self.launched = {}

    def put_aside(self, array):
        assert array.flags.c_contiguous
        return self.arrays.asarray(array)

    def launch(self, function, arguments):
        self.launched[function] = arguments = as_kernel_sees(arguments)
        PORTABLE_KERNELS[function](*arguments)

    def rough_products(self):
        return nullcontext()

    def free_bytes(self):
        return 2**36
