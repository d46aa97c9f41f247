import math

import torch
import triton
import triton.language as tl


@triton.jit
def attend_transposed(Q, K, V, Y, length, gain, DIM: tl.constexpr, T: tl.constexpr):
    """Scores are held as (keys, queries), so the softmax statistics lie along columns."""
    head = tl.program_id(1).to(tl.int64) * length * DIM
    last = tl.num_programs(0) - 1 - tl.program_id(0)
    asks = last * T + tl.arange(0, T)
    feat = tl.arange(0, DIM)
    where_q = head + asks[None, :] * DIM + feat[:, None]
    q_t = tl.load(Q + where_q, mask=asks[None, :] < length, other=0.0)
    peak = tl.full((T,), -1e30, tl.float32)
    mass = tl.zeros((T,), tl.float32)
    y_t = tl.zeros((DIM, T), tl.float32)
    for j in range(last + 1):
        keys = j * T + tl.arange(0, T)
        where_k = head + keys[:, None] * DIM + feat[None, :]
        k = tl.load(K + where_k, mask=keys[:, None] < length, other=0.0)
        v = tl.load(V + where_k, mask=keys[:, None] < length, other=0.0)
        s = tl.where(keys[:, None] <= asks[None, :], tl.dot(k, q_t) * gain, -1e30)
        raised = tl.maximum(peak, tl.max(s, 0))
        p = tl.exp2(s - raised[None, :])
        fade = tl.exp2(peak - raised)
        mass = mass * fade + tl.sum(p, 0)
        y_t = tl.dot(tl.trans(v), p.to(tl.float16), y_t * fade[None, :])
        peak = raised
    tl.store(Y + where_q, (y_t / mass[None, :]).to(tl.float16), mask=asks[None, :] < length)


def prepare(q, k, v):
    batch, heads, length, dim = q.shape
    launcher = attend_transposed[(triton.cdiv(length, 64), batch * heads)]
    gain = math.log2(math.e) / math.sqrt(dim)
    return launcher, (length, gain, dim, 64)


class ModelNew(torch.nn.Module):
    def forward(self, q, k, v):
        # Kept on the tensor itself, so that it is released along with it.
        notes = vars(q)
        guard = tuple((t.shape, t.dtype) for t in (q, k, v))
        if notes.get("_plan_guard") != guard:
            notes.update(_plan=prepare(q, k, v), _plan_guard=guard)
        launcher, constants = notes["_plan"]
        y = torch.empty_like(q)
        launcher(q, k, v, y, *constants)
        return y
