import torch
from torch import nn
from torch.utils.cpp_extension import load_inline

_CU = r"""
#include <cuda_runtime.h>
#include <cstdint>

__global__ void surprisal(const float* z, const int64_t* label, float* nll, int rows, int classes) {
    int row = blockIdx.x * 4 + threadIdx.y;
    if (row >= rows) return;
    z += (size_t)row * classes;
    float top = -3.0e38f, mass = 0.f;
    for (int c = threadIdx.x; c < classes; c += 32) top = fmaxf(top, z[c]);
    for (int o = 16; o; o /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, o));
    for (int c = threadIdx.x; c < classes; c += 32) mass += expf(z[c] - top);
    for (int o = 16; o; o /= 2) mass += __shfl_xor_sync(~0u, mass, o);
    if (threadIdx.x == 0) nll[row] = label[row] < 0 ? 0.f : (top - z[label[row]]) + logf(mass);
}

// The mean lands in the cell after the last row.
__global__ void average(float* nll, const int64_t* label, int rows) {
    __shared__ double sum[256];
    __shared__ int kept[256];
    int t = threadIdx.x;
    sum[t] = 0;
    kept[t] = 0;
    for (int r = t; r < rows; r += 256) {
        sum[t] += nll[r];
        kept[t] += label[r] >= 0;
    }
    for (int half = 128; half; half /= 2) {
        __syncthreads();
        if (t < half) {
            sum[t] += sum[t + half];
            kept[t] += kept[t + half];
        }
    }
    if (t == 0) nll[rows] = (float)(sum[0] / kept[0]);
}

void per_row(int64_t z, int64_t label, int64_t nll, int rows, int classes, int64_t q) {
    surprisal<<<(rows + 3) / 4, dim3(32, 4), 0, (cudaStream_t)q>>>(
        (const float*)z, (const int64_t*)label, (float*)nll, rows, classes);
}

void over_rows(int64_t nll, int64_t label, int rows, int64_t q) {
    average<<<1, 256, 0, (cudaStream_t)q>>>((float*)nll, (const int64_t*)label, rows);
}
"""
_H = """#include <pybind11/pybind11.h>
#include <cstdint>
void per_row(int64_t, int64_t, int64_t, int, int, int64_t);
void over_rows(int64_t, int64_t, int, int64_t);
"""
_ops = load_inline("warp_row_nll", _H, _CU, functions=["per_row", "over_rows"],
                   no_implicit_headers=True, with_pytorch_error_handling=False)


def _queue():
    return torch.cuda.current_stream().cuda_stream


class _Recording:
    """Both launches for one pair of buffers, as a graph."""

    def __init__(self, logits, targets):
        self.operands = logits, targets
        self.cells = logits.new_empty(len(logits) + 1)
        self.issue()
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, capture_error_mode="relaxed"):
            self.issue()

    def issue(self):
        logits, targets = self.operands
        rows, classes = logits.shape
        _ops.per_row(logits.data_ptr(), targets.data_ptr(), self.cells.data_ptr(), rows, classes, _queue())
        _ops.over_rows(self.cells.data_ptr(), targets.data_ptr(), rows, _queue())


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.recordings = {}

    def forward(self, logits, targets):
        key = logits.data_ptr(), targets.data_ptr(), logits.shape
        if key not in self.recordings:
            self.recordings[key] = _Recording(logits, targets)
        recording = self.recordings[key]
        recording.graph.replay()
        return recording.cells[-1].clone()
