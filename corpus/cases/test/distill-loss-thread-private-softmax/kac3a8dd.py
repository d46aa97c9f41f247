import torch
import torch.nn as nn
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

# One pass, one CTA per token. Every thread runs its own online softmax over 16 logits at a
# time, so the loop has no shuffle and no barrier. The 128 states merge once at the end.
#
#   KL = sum p (t - s) / T - lse(t / T) + lse(s / T)

FLOOR = gl.constexpr(-1.0e30)


@gluon.jit
def read_logits(row_ptr, index, V: gl.constexpr):
    return gl.load(row_ptr + index, mask=index < V, other=FLOOR, eviction_policy="evict_first")


@gluon.jit
def token_loss(student, teacher, labels, loss, V: gl.constexpr, TEMP: gl.constexpr, ALPHA: gl.constexpr):
    TILE: gl.constexpr = gl.BlockedLayout([1, 8], [32, 1], [4, 1], [1, 0])
    THREAD: gl.constexpr = gl.SliceLayout(1, TILE)
    LOG2E: gl.constexpr = 1.4426950408889634
    SOFT: gl.constexpr = LOG2E / TEMP

    token = gl.program_id(0)
    s_row = student + token.to(gl.int64) * V
    t_row = teacher + token.to(gl.int64) * V
    tid = gl.arange(0, 128, layout=THREAD)
    e = gl.arange(0, 16, layout=gl.SliceLayout(0, TILE))
    # Two runs of eight for each thread, both coalesced across the warp.
    skew = gl.max_contiguous(gl.multiple_of(e + (e // 8) * 1016, 8), 8)
    index = tid[:, None] * 8 + skew[None, :]

    s_next = read_logits(s_row, index, V)
    t_next = read_logits(t_row, index, V)
    label = gl.load(labels + token)
    picked = gl.load(s_row + gl.maximum(label, 0)).to(gl.float32)

    s_top = gl.full([128], -1.0e20, gl.float32, THREAD)
    t_top = gl.full([128], -1.0e20, gl.float32, THREAD)
    z_soft = gl.zeros([128], gl.float32, THREAD)
    z_hard = gl.zeros([128], gl.float32, THREAD)
    z_teach = gl.zeros([128], gl.float32, THREAD)
    gap = gl.zeros([128], gl.float32, THREAD)

    for start in range(0, V, 2048):
        s = s_next.to(gl.float32)
        t = t_next.to(gl.float32)
        s_next = read_logits(s_row, index + (start + 2048), V)
        t_next = read_logits(t_row, index + (start + 2048), V)

        s_new = gl.maximum(s_top, gl.max(s, axis=1))
        s_keep = gl.exp2((s_top - s_new) * SOFT)
        q = gl.exp2(s * SOFT - (s_new * SOFT)[:, None])
        z_soft = z_soft * s_keep + gl.sum(q, axis=1)
        if TEMP == 2.0:
            z_hard = z_hard * (s_keep * s_keep) + gl.sum(q * q, axis=1)
        else:
            z_hard = z_hard * gl.exp2((s_top - s_new) * LOG2E) + gl.sum(gl.exp2((s - s_new[:, None]) * LOG2E), axis=1)
        s_top = s_new

        t_new = gl.maximum(t_top, gl.max(t, axis=1))
        t_keep = gl.exp2((t_top - t_new) * SOFT)
        p = gl.exp2(t * SOFT - (t_new * SOFT)[:, None])
        z_teach = z_teach * t_keep + gl.sum(p, axis=1)
        gap = gap * t_keep + gl.sum(p * (t - s), axis=1)
        t_top = t_new

    s_max = gl.max(s_top, axis=0)
    t_max = gl.max(t_top, axis=0)
    t_share = gl.exp2((t_top - t_max) * SOFT)
    soft_sum = gl.sum(z_soft * gl.exp2((s_top - s_max) * SOFT), axis=0)
    hard_sum = gl.sum(z_hard * gl.exp2((s_top - s_max) * LOG2E), axis=0)
    teach_sum = gl.sum(z_teach * t_share, axis=0)
    mean_gap = gl.sum(gap * t_share, axis=0) / teach_sum

    kl = (mean_gap - t_max + s_max) / TEMP + gl.log(soft_sum / teach_sum)
    entropy = (s_max - picked + gl.log(hard_sum)) * (label != -100).to(gl.float32)
    gl.store(loss + token, kl * (ALPHA * TEMP * TEMP) + entropy * (1.0 - ALPHA))


class ModelNew(nn.Module):
    def __init__(self, temperature, alpha):
        super().__init__()
        self.temperature = temperature
        self.alpha = alpha

    def forward(self, student, teacher, labels):
        tokens, vocabulary = student.shape
        loss = torch.empty(tokens, dtype=torch.float32, device=student.device)
        # 64 registers let eight CTAs share an SM: 1024 tokens make a single wave.
        token_loss[(tokens,)](student.contiguous(), teacher.contiguous(), labels, loss, vocabulary,
                              float(self.temperature), float(self.alpha), num_warps=4, maxnreg=64)
        return loss
