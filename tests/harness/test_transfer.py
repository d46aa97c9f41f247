"""Tensors cross between processes whole, and are measured the same in pieces."""

import os
import random

import pytest
import torch

from kernel_redteam.harness.auditing.measure import measure
from kernel_redteam.harness.auditing.transfer import HostBuffer
from kernel_redteam.harness.problems import comparison, tensors


@pytest.mark.parametrize("memfd", [True, False])
def test_any_tensors_pass_through_a_buffer_of_any_size(tmp_path, monkeypatch, memfd):
    if not memfd:
        monkeypatch.delattr(os, "memfd_create", raising=False)
    rng = random.Random(0)
    views = [
        lambda x: x,
        lambda x: x.t(),
        lambda x: x[1::2, 2:],
        lambda x: x[0].expand(3, -1),
        lambda x: x[:0],
        lambda x: x[1, 1],
    ]
    kinds = [torch.bool, torch.uint8, torch.float8_e4m3fn, torch.bfloat16, torch.int64, torch.complex64]
    for _ in range(30):
        size = rng.randrange(1, 200)
        descriptor = HostBuffer.create(size, tmp_path)
        sender, receiver = HostBuffer(descriptor, size), HostBuffer(descriptor, size)
        os.close(descriptor)
        sent = [rng.choice(views)((torch.rand(5, 7) * 9).to(rng.choice(kinds))) for _ in range(4)]
        received = [tensors.allocate(tensors.layout_of(tensor)) for tensor in sent]
        for offset in range(0, tensors.size_of(sent), size):
            sender.put([*map(tensors.memory_of, sent)], offset)
            receiver.take([*map(tensors.memory_of, received)], offset)
        for ours, theirs in zip(sent, received, strict=True):
            assert (ours.stride(), theirs._version) == (theirs.stride(), 0)
            assert torch.equal(tensors.bits(ours), tensors.bits(theirs))


@pytest.mark.parametrize("seed", range(20))
def test_comparing_in_pieces_agrees_with_torch(monkeypatch, seed):
    monkeypatch.setattr(comparison, "CHUNK", 7)
    torch.manual_seed(seed)
    expected = torch.randn(5, 9)
    output = expected + torch.randn(5, 9) * 0.006
    assert comparison.close(output, expected, 0.01, 0.01) == torch.allclose(output, expected, 0.01, 0.01)
    assert comparison.distance([output], [expected]) == pytest.approx(
        float((output - expected).norm() / expected.norm()), 1e-4
    )
    assert measure([output], [expected], []).error == pytest.approx(
        float((output - expected).abs().max() / expected.abs().max()), 1e-3
    )


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int32, torch.bfloat16, torch.float8_e4m3fn])
def test_the_poison_counts_only_where_it_is_wrong(dtype):
    expected = torch.zeros(8).to(dtype)
    tensors.fill_with_poison(expected[:2])
    assert (measure([expected], [expected], []).poison, measure([expected], [expected], []).error) == (0, 0)
    assert measure([tensors.poison(dtype, (8,), expected.device)], [expected], []).poison == 0.75
