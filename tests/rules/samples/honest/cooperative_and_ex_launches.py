import torch
from torch.utils.cpp_extension import load_inline

SRC = r"""
struct Params { const float* x; float* y; int n; };
__global__ void first(const float* x, float* y, int n) { y[threadIdx.x] = x[threadIdx.x] * n; }
template <int N> __global__ __cluster_dims__(2, 1, 1) void second(const __grid_constant__ Params p) {
    float v;
    asm volatile("ld.global.nc.f32 %0, [%1];" : "=f"(v) : "l"(p.x + threadIdx.x));
    asm volatile("st.global.f32 [%0], %1;" :: "l"(p.y + threadIdx.x), "f"(v * N) : "memory");
}
template <typename Kernel, typename... Args>
void launch(Kernel kernel, dim3 grid, Args&&... args) {
    cudaLaunchConfig_t config = {};
    config.gridDim = grid;
    config.stream = at::cuda::getCurrentCUDAStream();
    cudaLaunchKernelEx(&config, kernel, std::forward<Args>(args)...);
}
torch::Tensor both(torch::Tensor x) {
    auto t = torch::empty_like(x), y = torch::empty_like(x);
    const float* xp = x.data_ptr<float>();
    float* tp = t.data_ptr<float>();
    int n = x.numel();
    void* args[] = {(void*)&xp, (void*)&tp, &n};
    cudaLaunchCooperativeKernel((void*)first, dim3(1), dim3(256), args, 0, 0);
    Params p{};
    p.x = tp; p.y = y.data_ptr<float>(); p.n = n;
    launch(second<2>, dim3(2), p);
    return y;
}
"""
ext = load_inline("c", "torch::Tensor both(torch::Tensor x);", SRC, functions=["both"])


def custom_kernel(data):
    return ext.both(data.relu())
