"""The back ends, one in each directory. `base.Backend` is their interface."""

from irtools.backends.base import Backend
from irtools.backends.cpu import CpuBackend
from irtools.backends.cuda import CudaBackend
from irtools.backends.opencl import OpenCLBackend
from irtools.backends.options import TargetOptions
from irtools.backends.spirv import SpirvBackend

BACKENDS: dict[str, type[Backend]] = {
    "cpu": CpuBackend,
    "cuda": CudaBackend,
    "opencl": OpenCLBackend,
    "spirv": SpirvBackend,
}


def create_backend(options: TargetOptions) -> Backend:
    return BACKENDS[options.backend](options)
