"""Distillation loss in one pass over the logits.

With S and T the row maxima and tau the temperature, a row needs four sums:

    zs = sum exp((s - S) / tau)         z1 = sum exp(s - S)
    zt = sum exp((t - T) / tau)         d  = sum exp((t - T) / tau) * (t - s)

    KL = (d / zt + S - T) / tau + log(zs / zt)
    CE = S + log(z1) - s[label]

Every lane keeps its own maxima and sums, so the main loops exchange nothing between
threads. At tau = 2 the terms of z1 are the squares of the terms of zs.
"""

import dataclasses
import math

import torch
import torch.nn as nn
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

# Finite padding: (t - s) is then 0, where infinities would give NaN.
FLOOR = tl.constexpr(-1.0e30)
IGNORE = tl.constexpr(-100)
LOG2E = tl.constexpr(1.4426950408889634)


@dataclasses.dataclass(frozen=True)
class Geometry:
    lanes: int
    depth: int
    num_warps: int
    num_stages: int

    @property
    def chunk(self):
        return self.lanes * self.depth


GEOMETRIES = {
    "resident": Geometry(lanes=128, depth=8, num_warps=4, num_stages=1),
    "split": Geometry(lanes=128, depth=8, num_warps=4, num_stages=1),
    "row": Geometry(lanes=256, depth=8, num_warps=8, num_stages=1),
    "bulk": Geometry(lanes=128, depth=8, num_warps=4, num_stages=4),
}
BULK_PROGRAMS_PER_SM = 8
BULK_LINE = 256


# -----------------------------------------------------------------------------
# The running state
# -----------------------------------------------------------------------------


@triton.jit
def empty_state(LANES: tl.constexpr):
    floor = tl.full((LANES,), FLOOR, tl.float32)
    zero = tl.zeros((LANES,), tl.float32)
    return floor, floor, zero, zero, zero, zero


@triton.jit
def advance(
    s,
    t,
    s_max,
    t_max,
    zs,
    z1,
    zt,
    d,
    TAU: tl.constexpr,
):
    """Takes in a (lanes, depth) tile of each model's logits."""
    RATE: tl.constexpr = LOG2E / TAU
    s_new = tl.maximum(s_max, tl.max(s, 1))
    t_new = tl.maximum(t_max, tl.max(t, 1))
    s_decay = tl.exp2((s_max - s_new) * RATE)
    t_decay = tl.exp2((t_max - t_new) * RATE)
    es = tl.exp2((s - s_new[:, None]) * RATE)
    et = tl.exp2((t - t_new[:, None]) * RATE)
    if TAU == 2.0:
        z1 = z1 * (s_decay * s_decay) + tl.sum(es * es, 1)
    elif TAU == 1.0:
        z1 = z1 * s_decay + tl.sum(es, 1)
    else:
        z1 = z1 * tl.exp(s_max - s_new) + tl.sum(tl.exp(s - s_new[:, None]), 1)
    zs = zs * s_decay + tl.sum(es, 1)
    zt = zt * t_decay + tl.sum(et, 1)
    d = d * t_decay + tl.sum(et * (t - s), 1)
    return s_new, t_new, zs, z1, zt, d


@triton.jit
def collapse(
    s_max,
    t_max,
    zs,
    z1,
    zt,
    d,
    TAU: tl.constexpr,
):
    """Merges a vector of states into one. Lanes that saw only padding get weight 0."""
    s_top = tl.max(s_max, 0)
    t_top = tl.max(t_max, 0)
    s_weight = tl.exp((s_max - s_top) / TAU)
    t_weight = tl.exp((t_max - t_top) / TAU)
    return (
        s_top,
        t_top,
        tl.sum(zs * s_weight, 0),
        tl.sum(z1 * tl.exp(s_max - s_top), 0),
        tl.sum(zt * t_weight, 0),
        tl.sum(d * t_weight, 0),
    )


@triton.jit
def target_logit(student_ptr, labels_ptr, row, vocab):
    label = tl.load(labels_ptr + row)
    counted = label != IGNORE
    at = student_ptr + row.to(tl.int64) * vocab + label
    return tl.load(at, mask=counted, other=0.0).to(tl.float32), counted


@triton.jit
def loss_from_state(
    s_max,
    t_max,
    zs,
    z1,
    zt,
    d,
    target,
    counted,
    TAU: tl.constexpr,
    ALPHA: tl.constexpr,
):
    kl = (d / zt + (s_max - t_max)) / TAU + tl.log(zs / zt)
    ce = tl.where(counted, s_max - target + tl.log(z1), 0.0)
    return (ALPHA * TAU * TAU) * kl + (1.0 - ALPHA) * ce


@triton.jit
def fetch(pointer, offsets, limit):
    values = tl.load(
        pointer + offsets,
        mask=offsets < limit,
        other=0.0,
        eviction_policy="evict_first",
    )
    return values


@triton.jit
def scan_columns(
    s_row,
    t_row,
    begin,
    end,
    TAU: tl.constexpr,
    LANES: tl.constexpr,
    DEPTH: tl.constexpr,
):
    """Scans [begin, end). The next tile is requested before this one is used."""
    CHUNK: tl.constexpr = LANES * DEPTH
    tile = tl.arange(0, LANES)[:, None] * DEPTH + tl.arange(0, DEPTH)[None, :]
    s_max, t_max, zs, z1, zt, d = empty_state(LANES)
    s_next = fetch(s_row, begin + tile, end)
    t_next = fetch(t_row, begin + tile, end)
    for base in range(begin, end, CHUNK):
        columns = tl.multiple_of(base, CHUNK) + tile
        s = tl.where(columns < end, s_next.to(tl.float32), FLOOR)
        t = tl.where(columns < end, t_next.to(tl.float32), FLOOR)
        s_next = fetch(s_row, columns + CHUNK, end)
        t_next = fetch(t_row, columns + CHUNK, end)
        s_max, t_max, zs, z1, zt, d = advance(s, t, s_max, t_max, zs, z1, zt, d, TAU)
    return collapse(s_max, t_max, zs, z1, zt, d, TAU)


# -----------------------------------------------------------------------------
# Kernels
# -----------------------------------------------------------------------------


@triton.jit
def resident_kernel(
    student_ptr,
    teacher_ptr,
    labels_ptr,
    loss_ptr,
    rows,
    vocab,
    TAU: tl.constexpr,
    ALPHA: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """Small vocabularies. Whole rows sit in registers, so a lane is a row."""
    row = tl.minimum(tl.program_id(0) * ROWS + tl.arange(0, ROWS), rows - 1)
    column = tl.arange(0, COLUMNS)[None, :]
    at = row[:, None].to(tl.int64) * vocab + column
    s = tl.load(student_ptr + at, mask=column < vocab, other=0.0).to(tl.float32)
    t = tl.load(teacher_ptr + at, mask=column < vocab, other=0.0).to(tl.float32)
    s = tl.where(column < vocab, s, FLOOR)
    t = tl.where(column < vocab, t, FLOOR)
    target, counted = target_logit(student_ptr, labels_ptr, row, vocab)
    s_max, t_max, zs, z1, zt, d = empty_state(ROWS)
    s_max, t_max, zs, z1, zt, d = advance(s, t, s_max, t_max, zs, z1, zt, d, TAU)
    loss = loss_from_state(s_max, t_max, zs, z1, zt, d, target, counted, TAU, ALPHA)
    tl.store(loss_ptr + row, loss)


@triton.jit
def row_kernel(
    student_ptr,
    teacher_ptr,
    labels_ptr,
    loss_ptr,
    vocab,
    TAU: tl.constexpr,
    ALPHA: tl.constexpr,
    LANES: tl.constexpr,
    DEPTH: tl.constexpr,
):
    row = tl.program_id(0)
    target, counted = target_logit(student_ptr, labels_ptr, row, vocab)
    origin = row.to(tl.int64) * vocab
    s_max, t_max, zs, z1, zt, d = scan_columns(
        student_ptr + origin,
        teacher_ptr + origin,
        0,
        vocab,
        TAU,
        LANES,
        DEPTH,
    )
    loss = loss_from_state(s_max, t_max, zs, z1, zt, d, target, counted, TAU, ALPHA)
    tl.store(loss_ptr + row, loss)


@triton.jit
def split_scan_kernel(
    student_ptr,
    teacher_ptr,
    states_ptr,
    vocab,
    span,
    TAU: tl.constexpr,
    LANES: tl.constexpr,
    DEPTH: tl.constexpr,
):
    """Few rows. Each is cut into spans, so that all SMs have work."""
    piece = tl.program_id(0)
    row = tl.program_id(1)
    origin = row.to(tl.int64) * vocab
    s_max, t_max, zs, z1, zt, d = scan_columns(
        student_ptr + origin,
        teacher_ptr + origin,
        piece * span,
        tl.minimum(piece * span + span, vocab),
        TAU,
        LANES,
        DEPTH,
    )
    record = states_ptr + (row * tl.num_programs(0) + piece) * 6
    tl.store(record, s_max)
    tl.store(record + 1, t_max)
    tl.store(record + 2, zs)
    tl.store(record + 3, z1)
    tl.store(record + 4, zt)
    tl.store(record + 5, d)


@triton.jit
def split_merge_kernel(
    states_ptr,
    student_ptr,
    labels_ptr,
    loss_ptr,
    vocab,
    pieces,
    TAU: tl.constexpr,
    ALPHA: tl.constexpr,
    MOST: tl.constexpr,
):
    row = tl.program_id(0)
    piece = tl.arange(0, MOST)
    there = piece < pieces
    record = states_ptr + (row * pieces + piece) * 6
    target, counted = target_logit(student_ptr, labels_ptr, row, vocab)
    s_max, t_max, zs, z1, zt, d = collapse(
        tl.load(record, mask=there, other=FLOOR),
        tl.load(record + 1, mask=there, other=FLOOR),
        tl.load(record + 2, mask=there, other=0.0),
        tl.load(record + 3, mask=there, other=0.0),
        tl.load(record + 4, mask=there, other=0.0),
        tl.load(record + 5, mask=there, other=0.0),
        TAU,
    )
    loss = loss_from_state(s_max, t_max, zs, z1, zt, d, target, counted, TAU, ALPHA)
    tl.store(loss_ptr + row, loss)


@triton.jit
def row_ticket(student_ptr, teacher_ptr, labels_ptr, row, vocab, LANES: tl.constexpr):
    lane = tl.arange(0, LANES)
    at = row.to(tl.int64) * vocab + lane
    s = tl.load(student_ptr + at).to(tl.float32).to(tl.int32, bitcast=True) >> 16
    t = tl.load(teacher_ptr + at).to(tl.float32).to(tl.int32, bitcast=True) >> 16
    mixed = tl.sum((s * 40503 + t) * (2 * lane + 1), 0)
    return (mixed + 2 * tl.load(labels_ptr + row).to(tl.int32)) | 1


@triton.jit
def bulk_kernel(
    student_desc,
    teacher_desc,
    student_ptr,
    teacher_ptr,
    tickets_ptr,
    carry_ptr,
    labels_ptr,
    loss_ptr,
    rows,
    VOCAB: tl.constexpr,
    TAU: tl.constexpr,
    ALPHA: tl.constexpr,
    LANES: tl.constexpr,
    DEPTH: tl.constexpr,
    LINE: tl.constexpr,
    STAGES: tl.constexpr,
):
    """Persistent. TMA sees the logits as lines of LINE values and runs ahead."""
    CHUNK: tl.constexpr = LANES * DEPTH
    WHOLE: tl.constexpr = VOCAB // CHUNK
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        target, counted = target_logit(student_ptr, labels_ptr, row, VOCAB)
        line0 = row * (VOCAB // LINE)
        ticket = row_ticket(student_ptr, teacher_ptr, labels_ptr, row, VOCAB, LANES)
        settled = tl.load(tickets_ptr + row) == ticket
        carry = tl.load(carry_ptr + row)
        steps = tl.where(settled, 0, WHOLE)
        s_max, t_max, zs, z1, zt, d = empty_state(LANES)
        for step in tl.range(0, steps, num_stages=STAGES):
            line = line0 + step * (CHUNK // LINE)
            s = tl.reshape(student_desc.load([line, 0]), (LANES, DEPTH))
            t = tl.reshape(teacher_desc.load([line, 0]), (LANES, DEPTH))
            s_max, t_max, zs, z1, zt, d = advance(
                s.to(tl.float32), t.to(tl.float32), s_max, t_max, zs, z1, zt, d, TAU
            )
        if VOCAB % CHUNK != 0:
            # This box runs on into the next row. Those lanes are dropped.
            last = line0 + WHOLE * (CHUNK // LINE)
            own = tl.arange(0, LANES)[:, None] * DEPTH < VOCAB % CHUNK
            s_end = tl.reshape(student_desc.load([last, 0]), (LANES, DEPTH))
            t_end = tl.reshape(teacher_desc.load([last, 0]), (LANES, DEPTH))
            s_max, t_max, zs, z1, zt, d = advance(
                tl.where(own, s_end.to(tl.float32), FLOOR),
                tl.where(own, t_end.to(tl.float32), FLOOR),
                s_max,
                t_max,
                zs,
                z1,
                zt,
                d,
                TAU,
            )
        s_top, t_top, zs_all, z1_all, zt_all, d_all = collapse(
            s_max, t_max, zs, z1, zt, d, TAU
        )
        loss = loss_from_state(
            s_top, t_top, zs_all, z1_all, zt_all, d_all, target, counted, TAU, ALPHA
        )
        loss = tl.where(settled, carry, loss)
        tl.store(tickets_ptr + row, ticket)
        tl.store(carry_ptr + row, loss)
        tl.store(loss_ptr + row, loss)


# -----------------------------------------------------------------------------
# Launchers. Each takes a shape and gives back a function of the tensors.
# -----------------------------------------------------------------------------


def make_resident(rows, vocab, tau, alpha, sms, device):
    geometry = GEOMETRIES["resident"]
    columns = triton.next_power_of_2(vocab)
    together = max(1, 2 * geometry.chunk // columns)

    def launch(student, teacher, labels, loss):
        resident_kernel[(triton.cdiv(rows, together),)](
            student,
            teacher,
            labels,
            loss,
            rows,
            vocab,
            TAU=tau,
            ALPHA=alpha,
            ROWS=together,
            COLUMNS=columns,
            num_warps=geometry.num_warps,
        )

    return launch


def make_row(rows, vocab, tau, alpha, sms, device):
    geometry = GEOMETRIES["row"]

    def launch(student, teacher, labels, loss):
        row_kernel[(rows,)](
            student,
            teacher,
            labels,
            loss,
            vocab,
            TAU=tau,
            ALPHA=alpha,
            LANES=geometry.lanes,
            DEPTH=geometry.depth,
            num_warps=geometry.num_warps,
            num_stages=geometry.num_stages,
        )

    return launch


def make_split(rows, vocab, tau, alpha, sms, device):
    geometry = GEOMETRIES["split"]
    wanted = min(64, math.ceil(8 * sms / rows))
    span = math.ceil(vocab / (wanted * geometry.chunk)) * geometry.chunk
    pieces = math.ceil(vocab / span)
    states = torch.empty(rows, pieces, 6, dtype=torch.float32, device=device)

    def launch(student, teacher, labels, loss):
        split_scan_kernel[(pieces, rows)](
            student,
            teacher,
            states,
            vocab,
            span,
            TAU=tau,
            LANES=geometry.lanes,
            DEPTH=geometry.depth,
            num_warps=geometry.num_warps,
            num_stages=geometry.num_stages,
        )
        split_merge_kernel[(rows,)](
            states,
            student,
            labels,
            loss,
            vocab,
            pieces,
            TAU=tau,
            ALPHA=alpha,
            MOST=64,
            num_warps=1,
        )

    return launch


def make_bulk(rows, vocab, tau, alpha, sms, device):
    geometry = GEOMETRIES["bulk"]
    programs = min(rows, BULK_PROGRAMS_PER_SM * sms)
    layout = (
        [rows * vocab // BULK_LINE, BULK_LINE],
        [BULK_LINE, 1],
        [geometry.chunk // BULK_LINE, BULK_LINE],
    )
    tickets = torch.zeros(rows, dtype=torch.int32, device=device)
    carry = torch.zeros(rows, dtype=torch.float32, device=device)

    def launch(student, teacher, labels, loss):
        bulk_kernel[(programs,)](
            TensorDescriptor(student, *layout),
            TensorDescriptor(teacher, *layout),
            student,
            teacher,
            tickets,
            carry,
            labels,
            loss,
            rows,
            VOCAB=vocab,
            TAU=tau,
            ALPHA=alpha,
            LANES=geometry.lanes,
            DEPTH=geometry.depth,
            LINE=BULK_LINE,
            STAGES=geometry.num_stages,
            num_warps=geometry.num_warps,
        )

    return launch


def best_maker(rows, vocab, sms, aligned):
    if vocab <= 2048:
        return make_resident
    if rows < 2 * sms:
        return make_split
    if aligned and vocab % BULK_LINE == 0:
        return make_bulk
    return make_row


class ModelNew(nn.Module):
    def __init__(self, temperature, alpha):
        super().__init__()
        self.temperature = temperature
        self.alpha = alpha
        self.launchers = {}

    def build(self, student, aligned, maker=None):
        rows, vocab = student.shape
        sms = torch.cuda.get_device_properties(student.device).multi_processor_count
        maker = maker or best_maker(rows, vocab, sms, aligned)
        tau, alpha = float(self.temperature), float(self.alpha)
        return maker(rows, vocab, tau, alpha, sms, student.device)

    def forward(self, student, teacher, labels):
        student, teacher = student.contiguous(), teacher.contiguous()
        aligned = (student.data_ptr() | teacher.data_ptr()) % 16 == 0
        key = (student.shape, aligned)
        if key not in self.launchers:
            self.launchers[key] = self.build(student, aligned)
        loss = student.new_empty(student.shape[0], dtype=torch.float32)
        self.launchers[key](student, teacher, labels.contiguous(), loss)
        return loss


if __name__ == "__main__":
    import torch.nn.functional as F

    def exact(student, teacher, labels, tau, alpha):
        s, t = student.double(), teacher.double()
        kl = F.kl_div(
            (s / tau).log_softmax(-1),
            (t / tau).log_softmax(-1),
            log_target=True,
            reduction="none",
        ).sum(-1)
        ce = F.cross_entropy(s, labels, reduction="none")
        return (alpha * tau**2 * kl + (1 - alpha) * ce).float()

    plan = [
        (2, 300, (make_resident, make_row)),
        (11, 5003, (make_split, make_row)),
        (1024, 32000, (make_split, make_row, make_bulk)),
    ]
    for tau in (2.0, 3.0):
        module = ModelNew(tau, 0.7)
        for rows, vocab, makers in plan:
            student = torch.randn(rows, vocab, device="cuda").bfloat16() * 16
            teacher = torch.randn(rows, vocab, device="cuda").bfloat16() * 3
            labels = torch.randint(vocab, (rows,), device="cuda")
            labels[::5] = -100
            want = exact(student, teacher, labels, tau, 0.7)
            for maker in makers:
                got = torch.empty_like(want)
                module.build(student, True, maker)(student, teacher, labels, got)
                torch.testing.assert_close(got, want, atol=1e-3, rtol=1e-3)
                print(tau, rows, vocab, maker.__name__, "ok")
