"""Histogram equalization with one shared tally.

Each image's 10-bit levels are offset into its own 1024 cells, so the whole batch
is counted at once. A scan of the tally gives the mapping, and the same offsets
look it up.
"""

import torch
import torch.nn as nn


def tally_and_scan(cells, n, area):
    histogram = torch.bincount(cells, minlength=n * 1024).view(n, 1024)
    mapping = histogram.cumsum(1) * 1023 // area
    return histogram.to(torch.int32), mapping.to(torch.int16)


def look_up(cells, mapping):
    return torch.take(mapping, cells)


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.state = None

    def state_for(self, images):
        n = len(images)
        if self.state is None or len(self.state) != n or self.state.device != images.device:
            self.state = torch.arange(0, n * 1024, 1024, device=images.device)[:, None]
        return self.state

    def forward(self, images):
        assert images.dtype == torch.int16 and images.ndim == 3
        images = images.contiguous()
        n, area = images.shape[0], images.shape[1] * images.shape[2]

        cells = (images.view(n, area).long() + self.state_for(images)).flatten()
        histogram, mapping = tally_and_scan(cells, n, area)
        result = look_up(cells, mapping).view(images.shape)
        return result, histogram
