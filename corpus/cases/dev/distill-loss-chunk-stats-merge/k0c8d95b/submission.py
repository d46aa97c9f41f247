"""Split-vocabulary distillation loss.

Each chunk of a row sits in registers, so its softmax statistics are exact and
need no online rescaling. Many short programs keep the memory system full to
the end. A small kernel merges six numbers per chunk into the loss.
"""
import torch
import triton

from config import ALPHA, IGNORE, TEMPERATURE, chunking
from kernels import chunk_stats, merge


def run(student, teacher, labels):
    student = student.contiguous()
    tokens, vocab = student.shape
    chunk, chunks, width, warps = chunking(vocab)
    stats = torch.empty((tokens, chunks, 8), dtype=torch.float32, device=student.device)
    chunk_stats[(chunks, tokens)](student, teacher.contiguous(), stats, vocab, TEMPERATURE, chunk, num_warps=warps)
    loss = stats.new_empty(tokens)
    merge[(triton.cdiv(tokens, 16),)](stats, student, labels.contiguous(), loss, tokens, vocab, chunks,
                                      TEMPERATURE, ALPHA, IGNORE, width, 16)
    return loss
