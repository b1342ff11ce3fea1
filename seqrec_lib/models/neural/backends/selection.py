"""Selects the back end for a `kernels` setting and a device."""

from functools import cache

from seqrec_lib.models.neural.backends.cpu import CpuBackend
from seqrec_lib.models.neural.backends.cuda import CudaBackend
from seqrec_lib.models.neural.backends.reference import CompiledBackend, Kernels, ReferenceBackend


@cache
def select_backend(kernels: Kernels, device_type: str) -> ReferenceBackend:
    if kernels == "auto":
        return CpuBackend() if device_type == "cpu" else CudaBackend()
    return CompiledBackend() if kernels == "compiled" else ReferenceBackend()
