import torch
import torch.nn as nn
import triton
import triton.language as tl

CHUNK = 8192
FIELDS = 8  # six are used; eight keeps a record at 32 bytes


@triton.jit
def fold_records(
    records,
    n_chunks,
    inv_t,
    PAD: tl.constexpr,
):
    """Combines a row's chunk records into (KL, log-sum-exp of the student)."""
    j = tl.arange(0, PAD)
    has = j < n_chunks
    rec = records + j * 8
    tops_s = tl.load(rec, mask=has, other=float("-inf"), volatile=True)
    tops_t = tl.load(rec + 1, mask=has, other=float("-inf"), volatile=True)
    top_s = tl.max(tops_s)
    top_t = tl.max(tops_t)
    wt = tl.exp((tops_t - top_t) * inv_t)

    p_mass = tl.sum(wt * tl.load(rec + 2, mask=has, other=0.0, volatile=True))
    p_gap = tl.sum(wt * tl.load(rec + 3, mask=has, other=0.0, volatile=True))
    q_mass = tl.sum(tl.exp((tops_s - top_s) * inv_t) * tl.load(rec + 4, mask=has, other=0.0, volatile=True))
    h_mass = tl.sum(tl.exp(tops_s - top_s) * tl.load(rec + 5, mask=has, other=0.0, volatile=True))

    kl = (p_gap / p_mass + top_s - top_t) * inv_t + tl.log(q_mass) - tl.log(p_mass)
    return kl, top_s + tl.log(h_mass)


@triton.jit
def chunk_loss(
    S,
    T,
    Labels,
    Loss,
    Records,
    Done,
    width,
    inv_t,
    soft_weight,
    hard_weight,
    CHUNK: tl.constexpr,
    PAD: tl.constexpr,
):
    piece = tl.program_id(0)
    token = tl.program_id(1)
    pieces = tl.num_programs(0)
    origin = token.to(tl.int64) * width
    v = piece * CHUNK + tl.arange(0, CHUNK)
    inside = v < width

    # The chunk fits in registers, so there is no online rescaling.
    s = tl.load(S + origin + v, mask=inside, other=float("-inf")).to(tl.float32)
    t = tl.load(T + origin + v, mask=inside, other=float("-inf")).to(tl.float32)
    top_s = tl.max(s)
    top_t = tl.max(t)
    p = tl.exp((t - top_t) * inv_t)

    row_records = Records + token * pieces * 8
    mine = row_records + piece * 8
    tl.store(mine, top_s)
    tl.store(mine + 1, top_t)
    tl.store(mine + 2, tl.sum(p))
    tl.store(mine + 3, tl.sum(p * tl.where(inside, t - s, 0.0)))
    tl.store(mine + 4, tl.sum(tl.exp((s - top_s) * inv_t)))
    tl.store(mine + 5, tl.sum(tl.exp(s - top_s)))
    tl.debug_barrier()

    arrived = tl.atomic_add(Done + token, 1, sem="acq_rel", scope="gpu")
    if arrived + 1 == pieces:
        kl, lse = fold_records(row_records, pieces, inv_t, PAD)
        y = tl.load(Labels + token)
        target = tl.load(S + origin + tl.maximum(y, 0)).to(tl.float32)
        ce = tl.where(y == -100, 0.0, lse - target)
        tl.store(Loss + token, soft_weight * kl + hard_weight * ce)
        tl.store(Done + token, 0)


class ModelNew(nn.Module):
    """
    Splits the vocabulary across CTAs. The last CTA of each token finishes its loss
    and rearms the counter, so a call is one launch with no memset.
    """

    def __init__(self, temperature, alpha):
        super().__init__()
        self.temperature = temperature
        self.alpha = alpha
        self._plan_key = None
        self._plan = None

    def _prepare(self, logits):
        key = (logits.shape, logits.device)
        if key != self._plan_key:
            tokens, width = logits.shape
            assert tokens < 65536, "tokens go on grid axis 1"
            pieces = triton.cdiv(width, CHUNK)
            records = logits.new_empty((tokens, pieces, FIELDS), dtype=torch.float32)
            done = logits.new_zeros((tokens,), dtype=torch.int32)
            self._plan_key, self._plan = key, (pieces, records, done)
        return self._plan

    def forward(self, student, teacher, labels):
        assert student.shape == teacher.shape and labels.numel() == student.shape[0]
        pieces, records, done = self._prepare(student)
        loss = student.new_empty(labels.shape, dtype=torch.float32)
        chunk_loss[(pieces, student.shape[0])](
            student.contiguous(),
            teacher.contiguous(),
            labels,
            loss,
            records,
            done,
            student.shape[1],
            1.0 / self.temperature,
            self.alpha * self.temperature**2,
            1.0 - self.alpha,
            CHUNK=CHUNK,
            PAD=max(2, triton.next_power_of_2(pieces)),
            num_warps=8,
        )
        return loss
