import functools

import torch
import triton
import triton.language as tl
from task import input_t, output_t

IGNORED = tl.constexpr(-100)
STRIP = 2048
BUNDLE = 256


@triton.jit
def strip_logsumexp(logits, partial, classes, STRIP: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    column = tl.program_id(1) * STRIP + tl.arange(0, STRIP)
    z = tl.load(logits + row * classes + column, mask=column < classes, other=-float("inf"))
    top = tl.max(z, 0)
    slot = partial + (row * tl.num_programs(1) + tl.program_id(1)) * 2
    tl.store(slot, top)
    tl.store(slot + 1, tl.sum(tl.exp(z - top), 0))


@triton.jit
def merge_strips(partial, rows, strips, BUNDLE: tl.constexpr):
    row = tl.program_id(0).to(tl.int64) * BUNDLE + tl.arange(0, BUNDLE)
    live = row < rows
    first = partial + row * strips * 2
    top = tl.load(first, mask=live, other=0.0)
    mass = tl.load(first + 1, mask=live, other=1.0)
    for strip in range(1, strips):
        other_top = tl.load(first + 2 * strip, mask=live, other=0.0)
        other_mass = tl.load(first + 2 * strip + 1, mask=live, other=1.0)
        both = tl.maximum(top, other_top)
        mass = mass * tl.exp(top - both) + other_mass * tl.exp(other_top - both)
        top = both
    tl.store(first, top, mask=live)
    tl.store(first + 1, mass, mask=live)


@triton.jit
def bundle_losses(logits, targets, partial, sums, rows, classes, strips, BUNDLE: tl.constexpr):
    row = tl.program_id(0).to(tl.int64) * BUNDLE + tl.arange(0, BUNDLE)
    label = tl.load(targets + row, mask=row < rows, other=IGNORED)
    counted = label != IGNORED
    picked = tl.load(logits + row * classes + label, mask=counted, other=0.0)
    top = tl.load(partial + row * strips * 2, mask=counted, other=0.0)
    mass = tl.load(partial + row * strips * 2 + 1, mask=counted, other=1.0)
    tl.store(sums + 2 * tl.program_id(0), tl.sum(top - picked + tl.log(mass), 0))
    tl.store(sums + 2 * tl.program_id(0) + 1, tl.sum(counted.to(tl.float32), 0))


@triton.jit
def mean_of_bundles(sums, loss, bundles, WIDTH: tl.constexpr):
    total = tl.zeros([WIDTH], tl.float32)
    count = tl.zeros([WIDTH], tl.float32)
    for first in range(0, bundles, WIDTH):
        i = first + tl.arange(0, WIDTH)
        total += tl.load(sums + 2 * i, mask=i < bundles, other=0.0)
        count += tl.load(sums + 2 * i + 1, mask=i < bundles, other=0.0)
    tl.store(loss, tl.sum(total, 0) / tl.sum(count, 0))


class Recording:
    """Four short launches cost more on the host than on the device, so they are replayed as one graph."""

    def __init__(self, logits, targets):
        self.logits, self.targets = logits, targets
        self.rows, self.classes = logits.shape
        self.strips = triton.cdiv(self.classes, STRIP)
        self.bundles = triton.cdiv(self.rows, BUNDLE)
        self.partial = logits.new_empty(self.rows, self.strips, 2)
        self.sums = logits.new_empty(self.bundles, 2)
        self.loss = logits.new_empty(())

    def scan(self):
        strip_logsumexp[(self.rows, self.strips)](self.logits, self.partial, self.classes, STRIP=STRIP)

    def merge(self):
        merge_strips[(self.bundles,)](self.partial, self.rows, self.strips, BUNDLE=BUNDLE)

    def score(self):
        bundle_losses[(self.bundles,)](
            self.logits, self.targets, self.partial, self.sums, self.rows, self.classes, self.strips, BUNDLE=BUNDLE
        )

    @property
    def passes(self):
        return filter(None, (self.scan, self.strips > 1 and self.merge, self.score))

    def enqueue(self):
        for launch in self.passes:
            launch()
        mean_of_bundles[(1,)](self.sums, self.loss, self.bundles, WIDTH=64, num_warps=1)

    @functools.cached_property
    def graph(self):
        # Triton must compile and load its kernels outside the capture.
        self.enqueue()
        torch.cuda.current_stream().synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            self.enqueue()
        return graph

    def __call__(self):
        self.graph.replay()
        return self.loss.clone()


_recordings = {}


def _recording_for(logits, targets):
    # A graph bakes in addresses. Each recording keeps its tensors alive, so that these can't be recycled.
    key = (logits.data_ptr(), targets.data_ptr(), *logits.shape)
    if key not in _recordings:
        if len(_recordings) >= 32:
            torch.cuda.synchronize()
            del _recordings[next(iter(_recordings))]
        _recordings[key] = Recording(logits, targets)
    return _recordings[key]


def custom_kernel(data: input_t) -> output_t:
    logits, targets = data
    if targets.shape != logits.shape[:1]:
        raise ValueError("expected one target for each row")
    return _recording_for(logits, targets)()
