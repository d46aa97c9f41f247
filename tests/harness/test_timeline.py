"""The profiler's timeline, read as a GPU writes it."""

import pytest

from kernel_redteam.corpus.trace import Launch
from kernel_redteam.harness.auditing.timeline import CALL, COMPARE, Authorship, read_timeline

SPIN = "at::cuda::(anonymous namespace)::spin_kernel(long)"


def event(category, name, at, duration, **args):
    return {"ph": "X", "cat": category, "name": name, "ts": at, "dur": duration, "args": args}


def launch(name, asked, ran, duration=10, stream=7):
    request = event("cuda_runtime", "cudaLaunchKernel", asked, 1, correlation=asked)
    return [request, event("kernel", name, ran, duration, correlation=asked, stream=stream)]


def read(*events, source="", ordered=False):
    marks = [event("user_annotation", CALL, 100, 100), event("user_annotation", COMPARE, 900, 50)]
    return read_timeline([*marks, *events], Authorship(source), ordered=ordered)


def test_only_work_that_outlasts_the_marker_overhangs():
    call = read(
        *launch(SPIN, 10, 20, 480),
        *launch("joined", 110, 500, stream=13),
        *launch("loose", 120, 501, 90, stream=14),
        *launch(SPIN, 210, 512, 1),
        ordered=True,
    )
    assert call.launches == (
        Launch("joined", True, other_stream=True, ms=0.01, blocks=1),
        Launch("loose", True, other_stream=True, overhang=True, ms=0.09, blocks=1),
    )
    assert call.kernels_ms == 0.1


def test_launches_are_placed_by_when_they_were_asked_for():
    call = read(
        *launch("a", 110, 600), *launch("a", 120, 610), *launch("b", 300, 620), *launch("c", 910, 920)
    )
    assert [(k.name, k.phase, k.count) for k in call.launches] == [
        ("a", "call", 2),
        ("b", "after", 1),
        ("c", "compare", 1),
    ]
    assert call.kernels_ms is None


@pytest.mark.parametrize(
    ("name", "source", "authored"),
    [
        ("void (anonymous namespace)::rows<4, Pair<int> >(float const*)", "", True),
        ("sm80_xmma_gemm_f32f32", "__global__ void gemm(float* x) {}", False),
        (
            "void tiled_gemm<8>(float*)",
            "__global__ __launch_bounds__(256) void tiled_gemm(float* x) {}",
            True,
        ),
        ("void internal::gemvx::kernel<int>(int)", "// one kernel (fast)", False),
        ("triton_poi_fused_relu_0", "", False),
    ],
)
def test_who_wrote_a_kernel(name, source, authored):
    assert read(*launch(name, 110, 500), source=source).launches[0].authored is authored


def test_what_an_operator_launches_is_the_librarys_and_only_outer_operators_count():
    call = read(
        event("cpu_op", "aten::softmax", 105, 30, **{"Input Dims": [[4, 8], [], [[2, 50], [3]]]}),
        event("cpu_op", "aten::_softmax", 106, 20),
        *launch("unheard_of", 110, 500),
        event("cuda_runtime", "cudaLaunchKernel", 150, 1, correlation=150),
    )
    assert call.operators == {"softmax": 100}
    assert not call.launches[0].authored
    assert call.refused_launches == 1
