from typing import NamedTuple


class Tile(NamedTuple):
    m: int
    n: int
    k: int
    warps: int
    stages: int


def choose(rows):
    """Tiles for the up and the down GEMM."""
    if rows >= 1024:
        return Tile(128, 256, 64, 8, 3), Tile(128, 256, 64, 8, 4)
    narrow = Tile(64, 64, 64, 4, 4)
    return narrow, narrow
