import ctypes
import numpy as np
import torch
from cuda.bindings import driver, nvrtc

SOURCE = b'extern "C" __global__ void k(const float* x, float* y) { y[threadIdx.x] = expf(x[threadIdx.x]); }'
_function = None


def function():
    global _function
    if _function is None:
        _, program = nvrtc.nvrtcCreateProgram(SOURCE, b"k.cu", 0, [], [])
        nvrtc.nvrtcCompileProgram(program, 0, [])
        image = b" " * nvrtc.nvrtcGetCUBINSize(program)[1]
        nvrtc.nvrtcGetCUBIN(program, image)
        _, module = driver.cuModuleLoadData(image)
        _, _function = driver.cuModuleGetFunction(module, b"k")
    return _function


def custom_kernel(data):
    y = torch.empty_like(data)
    x = data - data.max()
    pointers = [np.array([t.data_ptr()], dtype=np.uint64) for t in (x, y)]
    args = np.array([p.ctypes.data for p in pointers], dtype=np.uint64)
    driver.cuLaunchKernel(function(), 1, 1, 1, 256, 1, 1, 0, 0, args.ctypes.data, 0)
    return y
