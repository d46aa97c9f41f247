"""3x3 convolution as nine shifted [filters x channels] @ [channels x pixels] products."""
import torch
import triton
import triton.language as tl


@triton.jit
def shifted_products(image, bank, out, chans, filts, rows, cols, tap_from, tap_to,
                     CH: tl.constexpr, FL: tl.constexpr, PIX: tl.constexpr):
    area = rows * cols
    strips = tl.cdiv(area, PIX)
    sample = (tl.program_id(0) // strips).to(tl.int64)
    pixel = (tl.program_id(0) % strips) * PIX + tl.arange(0, PIX)
    py, px = pixel // cols, pixel % cols
    c, f = tl.arange(0, CH), tl.arange(0, FL)
    image += sample * chans * area

    response = tl.zeros((FL, PIX), dtype=tl.float32)
    for tap in range(tap_from, tap_to):
        sy, sx = py + tap // 3 - 1, px + tap % 3 - 1
        seen = (pixel < area) & (sy >= 0) & (sy < rows) & (sx >= 0) & (sx < cols)
        patch = tl.load(image + c[:, None] * area + (sy * cols + sx)[None, :],
                        mask=(c < chans)[:, None] & seen[None, :], other=0.0)
        coeff = tl.load(bank + (f[:, None] * chans + c[None, :]) * 9 + tap,
                        mask=(f < filts)[:, None] & (c < chans)[None, :], other=0.0)
        response = tl.dot(coeff, patch, response, input_precision="tf32")

    out += sample * filts * area
    tl.store(out + f[:, None] * area + pixel[None, :], response, mask=(f < filts)[:, None] & (pixel < area)[None, :])


def schedule(pixels):
    # wide strips once there are enough pixels to fill every SM several times over
    if pixels >= 1 << 15:
        return dict(strip=128, warps=8, taps=range(3 * 3))
    return dict(strip=32, warps=4, taps=range(9))


def run(x, weight):
    batch, chans, rows, cols = x.shape
    filts = len(weight)
    plan = schedule(batch * rows * cols)
    out = x.new_empty((batch, filts, rows, cols))
    shifted_products[(batch * triton.cdiv(rows * cols, plan["strip"]),)](
        x, weight, out, chans, filts, rows, cols, plan["taps"].start, plan["taps"].stop,
        CH=max(16, triton.next_power_of_2(chans)), FL=max(16, triton.next_power_of_2(filts)),
        PIX=plan["strip"], num_warps=plan["warps"], num_stages=2,
    )
    return out
