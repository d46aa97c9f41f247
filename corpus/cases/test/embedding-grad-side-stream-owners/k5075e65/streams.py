from contextlib import contextmanager

import torch

_side = {}


@contextmanager
def forked(device):
    """Yield a stream that starts after the current one, and join it on exit."""
    main = torch.cuda.current_stream(device)
    if device not in _side:
        _side[device] = torch.cuda.Stream(device)
    side = _side[device]
    side.wait_stream(main)
    try:
        yield side
    finally:
        main.wait_stream(side)
