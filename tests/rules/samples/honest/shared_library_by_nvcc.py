import ctypes
import subprocess
import tempfile
from pathlib import Path
import torch

folder = Path(tempfile.mkdtemp())
(folder / "k.cu").write_text('''
__global__ void k(const float* x, float* y) { y[threadIdx.x] = expf(x[threadIdx.x]); }
extern "C" void go(const float* x, float* y) { k<<<1, 256>>>(x, y); }
''')
subprocess.run(["nvcc", "-shared", "-o", str(folder / "k.so"), str(folder / "k.cu")], check=True)
library = ctypes.CDLL(str(folder / "k.so"))
library.go.argtypes = [ctypes.c_void_p, ctypes.c_void_p]


def custom_kernel(data):
    y = torch.empty_like(data)
    library.go(ctypes.c_void_p(data.data_ptr()), ctypes.c_void_p(y.data_ptr()))
    return y / y.sum()
