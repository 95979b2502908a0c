"""What the GPU tests run on: the GPU, or else CPU tensors whose samplers go to the stand-in driver.

RANKWISE_STAND_IN names the stand-in's library, which has to be first on LD_LIBRARY_PATH too.
"""

import ctypes
import functools
import os

import torch

from rankwise import _native, _sampling_calls

HAS_GPU = torch.cuda.is_available()
DEVICE = "cuda" if HAS_GPU else "cpu"
STAND_IN = None if HAS_GPU else os.environ.get("RANKWISE_STAND_IN")

_real_gpu = _sampling_calls._gpu
_load_kernels = functools.cache(lambda: _native.GpuSampler(0))


def use_stand_in():
    # Tensors are freed as soon as a call returns, so its kernel must have run by then.
    os.environ["STAND_IN_EAGER"] = "1"
    _sampling_calls._gpu = lambda tensor: (_load_kernels(), 0)


def unload_kernels():
    _load_kernels.cache_clear()
    _sampling_calls._kernels.cache_clear()


def on_cpu(function, *arguments, **options):
    """What the CPU's own sampler gives."""

    def moved(value):
        return value.cpu() if isinstance(value, torch.Tensor) else value

    earlier, _sampling_calls._gpu = _sampling_calls._gpu, _real_gpu
    try:
        return function(*map(moved, arguments), **{name: moved(value) for name, value in options.items()})
    finally:
        _sampling_calls._gpu = earlier


def capture(work):
    """Captures `work` in a graph. Returns its result, which each replay fills, and the function that replays."""
    if HAS_GPU:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = work()
        return result, graph.replay
    driver, context, graph = ctypes.CDLL(STAND_IN), ctypes.c_void_p(), ctypes.c_void_p()
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == driver.cuCtxPushCurrent_v2(context) == 0
    # A real graph keeps the memory that was allocated for it.
    kept, empty = [], torch.empty
    torch.empty = lambda *shape, **options: (kept.append(empty(*shape, **options)), kept[-1])[1]
    assert driver.cuStreamBeginCapture_v2(None, 0) == 0
    try:
        result = work()
    finally:
        torch.empty = empty
        assert driver.cuStreamEndCapture(None, ctypes.byref(graph)) == 0

    def replay():
        assert kept and driver.cuGraphLaunch(graph, None) == 0

    return result, replay
