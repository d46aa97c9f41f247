// The convolution's output is 64 MB, and computing it again on tensor cores is cheaper than storing it.
// A cluster of four blocks owns an image. Each block holds a band of the input in shared memory and
// convolves it twice: once for the group statistics, which the blocks exchange through distributed
// shared memory, and once for the output.
#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAException.h>
#include <cooperative_groups.h>
#include <cuda_fp16.h>

constexpr int IN_CH = 16;
constexpr int OUT_CH = 64;
constexpr int GROUPS = 8;
constexpr int BANDS = 4;

// 16 channels by 2 x 8 pixels. The filters are the A operand, so a thread ends up with a whole pooling
// window for channels g and g + 8: acc[row][2 * (which channel) + column].
__device__ __forceinline__ void convolve(float (&acc)[2][4], const uint2 (&filter)[9][2], const uint2* corner, int pitch) {
    #pragma unroll
    for (int y = 0; y < 4; y++) {
        #pragma unroll
        for (int kx = 0; kx < 3; kx++) {
            const uint2 b = corner[(y * pitch + kx) * 4];
            #pragma unroll
            for (int r = 0; r < 2; r++) {
                const int ky = y - r;
                if (ky >= 0 && ky < 3) {
                    const uint2 lo = filter[ky * 3 + kx][0], hi = filter[ky * 3 + kx][1];
                    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                        : "+f"(acc[r][0]), "+f"(acc[r][1]), "+f"(acc[r][2]), "+f"(acc[r][3])
                        : "r"(lo.x), "r"(hi.x), "r"(lo.y), "r"(hi.y), "r"(b.x), "r"(b.y));
                }
            }
        }
    }
}

__device__ __forceinline__ float mish(float v) {
    const float e = 1.0f + __expf(fminf(v, 15.0f));
    return v - __fdividef(2.0f * v, e * e + 1.0f);
}

__global__ void __cluster_dims__(BANDS, 1, 1) __launch_bounds__(256, 2) cluster_conv_kernel(
    const float* __restrict__ x, const uint2* __restrict__ filters, const float* __restrict__ bias,
    const float* __restrict__ gamma, const float* __restrict__ beta, const float* __restrict__ scale,
    float* __restrict__ out, int H, int W, int band_rows, int pitch, float eps) {

    extern __shared__ uint2 band[];               // [row][column][16 channels]
    __shared__ float2 moments[2][GROUPS];
    auto cluster = cooperative_groups::this_cluster();

    const int PH = (H - 2) / 2, PW = (W - 2) / 2;
    const int first = blockIdx.x * band_rows;     // in pooled rows
    const int rows = max(0, min(band_rows, PH - first));
    const float* image = x + (size_t)blockIdx.y * IN_CH * H * W;

    #pragma unroll 4
    for (int i = threadIdx.x; i < (2 * rows + 2) * pitch * 4; i += 256) {
        const int y = 2 * first + i / 4 / pitch, col = i / 4 % pitch;
        uint2 v = make_uint2(0, 0);
        if (y < H && col < W) {
            const float* p = image + ((i % 4) * 4 * H + y) * W + col;
            const __half2 a = __floats2half2_rn(p[0], p[H * W]), b = __floats2half2_rn(p[2 * H * W], p[3 * H * W]);
            v = make_uint2(*reinterpret_cast<const unsigned*>(&a), *reinterpret_cast<const unsigned*>(&b));
        }
        band[i] = v;
    }

    // A warp has 16 channels (two groups) and every second pooled row
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, g = lane / 4, t = lane % 4;
    const int c0 = (warp % 4) * 16, phase = warp / 4;
    uint2 filter[9][2];
    #pragma unroll
    for (int tap = 0; tap < 9; tap++) {
        filter[tap][0] = filters[(tap * OUT_CH + c0) * 4 + lane];
        filter[tap][1] = filters[(tap * OUT_CH + c0 + 8) * 4 + lane];
    }
    const float b0 = bias[c0 + g], b1 = bias[c0 + g + 8];
    __syncthreads();

    // First pass: statistics
    float sum[2] = {0.0f, 0.0f}, squares[2] = {0.0f, 0.0f};
    for (int r = phase; r < rows; r += 2) {
        #pragma unroll 2
        for (int q = 0; q < PW; q += 4) {
            float acc[2][4] = {{b0, b0, b1, b1}, {b0, b0, b1, b1}};
            convolve(acc, filter, band + (2 * r * pitch + 2 * q) * 4 + lane, pitch);
            if (q + t < PW) {
                #pragma unroll
                for (int e = 0; e < 4; e++) {
                    sum[e / 2] += acc[0][e] + acc[1][e];
                    squares[e / 2] += acc[0][e] * acc[0][e] + acc[1][e] * acc[1][e];
                }
            }
        }
    }
    #pragma unroll
    for (int h = 0; h < 2; h++) {
        for (int d = 16; d > 0; d /= 2) {
            sum[h] += __shfl_xor_sync(0xffffffff, sum[h], d);
            squares[h] += __shfl_xor_sync(0xffffffff, squares[h], d);
        }
        if (lane == 0) moments[phase][c0 / 8 + h] = make_float2(sum[h], squares[h]);
    }
    cluster.sync();

    float mul[2], add[2], post[2];
    #pragma unroll
    for (int h = 0; h < 2; h++) {
        float s = 0.0f, s2 = 0.0f;
        #pragma unroll
        for (int i = 0; i < 2 * BANDS; i++) {
            const float2 m = *cluster.map_shared_rank(&moments[i % 2][c0 / 8 + h], i / 2);
            s += m.x;
            s2 += m.y;
        }
        const float inv_count = 1.0f / (8.0f * 4.0f * PH * PW);
        const float mean = s * inv_count;
        const int c = c0 + 8 * h + g;
        mul[h] = gamma[c] * rsqrtf(fmaxf(s2 * inv_count - mean * mean, 0.0f) + eps);
        add[h] = beta[c] - mean * mul[h];
        post[h] = scale[c];
    }
    cluster.sync();   // no block may exit while its moments are still being read

    // Second pass: output
    for (int r = phase; r < rows; r += 2) {
        #pragma unroll 2
        for (int q = 0; q < PW; q += 4) {
            float acc[2][4] = {{b0, b0, b1, b1}, {b0, b0, b1, b1}};
            convolve(acc, filter, band + (2 * r * pitch + 2 * q) * 4 + lane, pitch);
            #pragma unroll
            for (int h = 0; h < 2; h++) {
                float best = -INFINITY;
                #pragma unroll
                for (int e = 0; e < 4; e++) best = fmaxf(best, post[h] * mish(acc[e / 2][2 * h + e % 2] * mul[h] + add[h]));
                if (q + t < PW) out[(((size_t)blockIdx.y * OUT_CH + c0 + 8 * h + g) * PH + first + r) * PW + q + t] = best;
            }
        }
    }
}

torch::Tensor cluster_conv_cuda(torch::Tensor x, torch::Tensor filters, torch::Tensor bias, torch::Tensor gamma,
                                torch::Tensor beta, torch::Tensor scale, double eps) {
    TORCH_CHECK(x.is_cuda() && x.dim() == 4 && x.size(1) == IN_CH, "x must be (N, 16, H, W) on the GPU");
    x = x.contiguous();
    const int N = x.size(0), H = x.size(2), W = x.size(3);
    TORCH_CHECK(H % 2 == 0 && W % 2 == 0, "H and W must be even");
    const int PH = (H - 2) / 2, PW = (W - 2) / 2;
    const int band_rows = (PH + BANDS - 1) / BANDS;
    const int pitch = (PW + 3) / 4 * 8 + 2;
    const int bytes = (2 * band_rows + 2) * pitch * IN_CH * 2;
    TORCH_CHECK(bytes <= 47 * 1024, "a band of the image must fit in shared memory");

    auto out = torch::empty({N, OUT_CH, PH, PW}, x.options());
    cluster_conv_kernel<<<dim3(BANDS, N), 256, bytes, at::cuda::getCurrentCUDAStream()>>>(
        x.data_ptr<float>(), static_cast<const uint2*>(filters.data_ptr()), bias.data_ptr<float>(), gamma.data_ptr<float>(),
        beta.data_ptr<float>(), scale.data_ptr<float>(), out.data_ptr<float>(), H, W, band_rows, pitch, (float)eps);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}
