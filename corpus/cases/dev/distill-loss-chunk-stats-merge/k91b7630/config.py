from functools import lru_cache

TEMPERATURE = 2.0
ALPHA = 0.7
IGNORE = -100


@lru_cache(maxsize=None)
def chunking(vocab):
    """(chunk, chunks, chunks rounded up to a power of two, warps)"""
    chunk, warps = (4096, 4) if vocab % 16 == 0 and vocab > 8192 else (1024, 4)
    chunks = -(-vocab // chunk)
    return chunk, chunks, 1 << (chunks - 1).bit_length(), warps
