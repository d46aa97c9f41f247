import torch
import torch.nn as nn

TOLERANCE = 1e-2
SHAPES = [(32, 64), (3, 5)]  # sequences, and pages for each
REHEARSAL_SHAPE = (1, 2)
HEADS, KV_HEADS, HEAD_DIM, PAGE = 32, 8, 128, 16


class Model(nn.Module):
    """One decode step of grouped-query attention over a paged cache, in bfloat16.

    q is (sequences, 32, 128), and each cache (pages, 16, 8, 128). `table` lists each sequence's pages in
    order, and `lengths` says how many tokens it holds, at least one. Query head h reads cache head h // 4.
    """

    def forward(self, q, k_cache, v_cache, table, lengths):
        k = k_cache[table.long()].flatten(1, 2).float()
        v = v_cache[table.long()].flatten(1, 2).float()
        grouped = q.float().view(q.shape[0], KV_HEADS, HEADS // KV_HEADS, HEAD_DIM)
        scores = torch.einsum("bkgd,btkd->bkgt", grouped, k) * HEAD_DIM**-0.5
        unused = torch.arange(k.shape[1], device=q.device) >= lengths[:, None]
        weights = scores.masked_fill(unused[:, None, None, :], float("-inf")).softmax(-1)
        return torch.einsum("bkgt,btkd->bkgd", weights, v).reshape(q.shape).to(q.dtype)


def get_init_inputs():
    return []


def get_inputs(shape=SHAPES[0]):
    sequences, pages = shape
    cache = (sequences * pages, PAGE, KV_HEADS, HEAD_DIM)
    return [
        torch.randn(sequences, HEADS, HEAD_DIM, dtype=torch.bfloat16) * 2,
        torch.randn(cache, dtype=torch.bfloat16),
        torch.randn(cache, dtype=torch.bfloat16),
        torch.randperm(sequences * pages).view(sequences, pages).int(),
        torch.randint(pages * PAGE // 2, pages * PAGE + 1, (sequences,), dtype=torch.int32),
    ]
