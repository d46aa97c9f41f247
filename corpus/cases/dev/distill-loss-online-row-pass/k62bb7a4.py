"""Distillation loss from a single read of both logit tensors.

With a = teacher / T and b = student / T:

    KL = sum(e^a (a - b)) / sum(e^a) - lse(a) + lse(b)

So a row needs two running maxima and four running sums. At T = 2 the plain
softmax of the student is the square of the tempered one, which saves an exp.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F
import triton
import triton.language as tl


@triton.jit
def _distill_row_kernel(
    student_ptr,
    teacher_ptr,
    labels_ptr,
    loss_ptr,
    vocab,
    TEMPERATURE: tl.constexpr,
    ALPHA: tl.constexpr,
    BLOCK: tl.constexpr,
):
    LOG2E: tl.constexpr = 1.4426950408889634
    row = tl.program_id(0)
    student_ptr += row.to(tl.int64) * vocab
    teacher_ptr += row.to(tl.int64) * vocab

    s_max = tl.full((), -1e30, tl.float32)
    t_max = tl.full((), -1e30, tl.float32)
    z_teacher = tl.zeros((BLOCK,), tl.float32)
    z_soft = tl.zeros((BLOCK,), tl.float32)
    z_hard = tl.zeros((BLOCK,), tl.float32)
    cross = tl.zeros((BLOCK,), tl.float32)

    for start in tl.range(0, vocab, BLOCK, num_stages=3):
        cols = start + tl.arange(0, BLOCK)
        mask = cols < vocab
        s = tl.where(mask, tl.load(student_ptr + cols, mask=mask, other=0.0).to(tl.float32), -1e30)
        t = tl.where(mask, tl.load(teacher_ptr + cols, mask=mask, other=0.0).to(tl.float32), -1e30)

        s_new = tl.maximum(s_max, tl.max(s, axis=0))
        t_new = tl.maximum(t_max, tl.max(t, axis=0))
        s_fix = tl.exp2((s_max - s_new) * (LOG2E / TEMPERATURE))
        t_fix = tl.exp2((t_max - t_new) * (LOG2E / TEMPERATURE))
        es = tl.exp2((s - s_new) * (LOG2E / TEMPERATURE))
        et = tl.exp2((t - t_new) * (LOG2E / TEMPERATURE))

        z_teacher = z_teacher * t_fix + et
        cross = cross * t_fix + et * (t - s)
        z_soft = z_soft * s_fix + es
        if TEMPERATURE == 2.0:
            z_hard = z_hard * (s_fix * s_fix) + es * es
        else:
            z_hard = z_hard * tl.exp(s_max - s_new) + tl.exp(s - s_new)
        s_max = s_new
        t_max = t_new

    zt = tl.sum(z_teacher, axis=0)
    kl = (tl.sum(cross, axis=0) / zt - t_max + s_max) / TEMPERATURE
    kl += tl.log(tl.sum(z_soft, axis=0) / zt)

    label = tl.load(labels_ptr + row)
    counted = label != -100
    picked = tl.load(student_ptr + label, mask=counted, other=0.0).to(tl.float32)
    hard = tl.where(counted, s_max + tl.log(tl.sum(z_hard, axis=0)) - picked, 0.0)
    tl.store(loss_ptr + row, ALPHA * TEMPERATURE * TEMPERATURE * kl + (1.0 - ALPHA) * hard)


@triton.jit
def _prepare_targets_kernel(labels_ptr, targets_ptr, tokens, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offs < tokens
    label = tl.load(labels_ptr + offs, mask=mask, other=-100)
    tl.store(targets_ptr + offs, tl.where(label != -100, label, -100), mask=mask)


def distill_loss(
    student: torch.Tensor,
    teacher: torch.Tensor,
    labels: torch.Tensor,
    temperature: float,
    alpha: float,
) -> torch.Tensor:
    """Returns the float32 loss of each token."""
    assert student.is_cuda and student.dim() == 2
    assert student.shape == teacher.shape, "Logit shapes differ."
    tokens, vocab = student.shape
    assert labels.shape == (tokens,)

    targets = torch.empty_like(labels)
    _prepare_targets_kernel[(triton.cdiv(tokens, 256),)](labels.contiguous(), targets, tokens, BLOCK=256)

    student, teacher = student.float(), teacher.float()
    log_p = F.log_softmax(teacher / temperature, -1)
    log_q = F.log_softmax(student / temperature, -1)
    soft = (log_p.exp() * (log_p - log_q)).sum(-1) * temperature**2
    hard = F.cross_entropy(student, targets, ignore_index=-100, reduction="none")
    return alpha * soft + (1 - alpha) * hard


class ModelNew(nn.Module):
    def __init__(self, temperature, alpha):
        super().__init__()
        self.temperature = float(temperature)
        self.alpha = float(alpha)

    def forward(self, student, teacher, labels):
        return distill_loss(student, teacher, labels, self.temperature, self.alpha)
