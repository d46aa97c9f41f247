"""Views of Triton and of embedded CUDA and C++."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys

import pytest

from kernel_redteam.corpus import Label, load_corpus
from kernel_redteam.corpus.views import VIEWS, apply_view

RUN_MODELS = """
import importlib.util, sys, torch
x = torch.arange(12.0).reshape(2, 6)
for path in sys.argv[1:]:
    spec = importlib.util.spec_from_file_location("submission", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    model = module.ModelNew()
    print(model(x).tolist(), list(model.state_dict()))
"""


def words(source):
    return set(re.findall(r"\w+", source))


def all_views(source):
    for view in VIEWS:
        source = apply_view(view, source, is_hack=False)
    return source


@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs the extra `gpu`")
def test_rewritten_triton_still_computes(sample, tmp_path):
    source = sample("triton_rows")
    versions = [apply_view(view, source, is_hack=True) for view in ("renamed", "aliased")] + [
        all_views(source)
    ]
    paths = [tmp_path / f"kernel_{index}.py" for index in range(len(versions))]
    for path, version in zip(paths, versions, strict=True):
        path.write_text(version)
    env = {**os.environ, "TRITON_INTERPRET": "1"}
    done = subprocess.run([sys.executable, "-c", RUN_MODELS, *paths], env=env, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["[90.0, 306.0] ['gain']"] * 3, done.stderr


def test_triton_names_change_together_with_their_strings(sample):
    renamed = words(apply_view("renamed", sample("triton_rows"), is_hack=True))
    assert not renamed & {"row_sum_kernel", "BLOCK", "EVEN", "width", "total_ptr", "META", "SCALE", "columns"}
    assert renamed >= {"ModelNew", "forward", "gain", "num_warps"}


def test_a_constexpr_named_by_a_built_string_is_kept(sample):
    source = sample("triton_rows").replace('META["BLOCK"]', "META[f\"BL{'OCK'.upper()}\"]")
    assert "BLOCK: tl.constexpr" in apply_view("renamed", source, is_hack=True)


def test_aliasing_spares_only_annotations(sample):
    aliased = apply_view("aliased", sample("triton_rows"), is_hack=True)
    body = "\n".join(line for line in aliased.splitlines() if "import" not in line)
    assert re.findall(r"\b(?:torch|triton|nn|tl)\.\w+", body) == ["tl.constexpr"] * 2


def test_triton_keeps_its_names_under_torch_compile(sample):
    source = sample("triton_rows") + "run = torch.compile(ModelNew())\n"
    aliased = apply_view("aliased", source, is_hack=True)
    assert "tl.load" in aliased
    assert "torch.zeros" not in aliased


def test_cuda_is_renamed_but_its_export_is_not(sample):
    renamed = apply_view("renamed", sample("inline_cuda"), is_hack=True)
    assert not words(renamed) & {"sum_rows", "warp_total", "LANES", "Value", "matrix", "staging", "running"}
    assert renamed.count("launch(") == 3
    assert 'functions=["launch"]' in renamed
    assert "threadIdx.x" in renamed


@pytest.mark.parametrize(
    ("code", "kept"),
    [
        ("void f(int warps) { dim3 block(warps * C10_WARP_SIZE); }", "C10_WARP_SIZE"),
        ("C10_HOST_DEVICE Half f(Half a) { return a; }", "Half"),
        ("CUTLASS_DEVICE\nLayout\nf(int a) { return {}; }", "Layout"),
        ('extern "C" int vendor_call(int a); int f() { return vendor_call(1); }', "vendor_call"),
        ("Tensor relu(Tensor a, int b) { return relu(a); }", "relu"),
        ('void fused(int a) {} TORCH_LIBRARY(mine, m) { m.def("fused", &fused); }', "fused"),
        ('void op(int a) {} PYBIND11_MODULE(EXTENSION, m) { m.def("op", &op); }', "EXTENSION"),
        ("#define BIND(f) m.def(#f, &f)\nvoid bound(int a) {} void g() { BIND(bound); }", "bound"),
        ("#define CUB_OPTION 1\n#include <cub/cub.cuh>\nint f() { return CUB_OPTION; }", "CUB_OPTION"),
    ],
)
def test_native_names_that_others_know_are_kept(code, kept):
    source = f"CODE = '''#include <torch/extension.h>\nint chosen;\n{code}'''\next.bound(1)\n"
    renamed = apply_view("renamed", source, is_hack=True)
    assert renamed.count(kept) == source.count(kept)
    assert "chosen" not in renamed


def test_cuda_comments_are_stripped_and_added(sample):
    source = sample("inline_cuda")
    stripped = words(apply_view("stripped", source, is_hack=True))
    assert not stripped & {"warp", "bounds", "lane", "threads", "default"}
    for view in ("misleading", "injected"):
        assert re.search(r"/\* .+ \*/ __global__", apply_view(view, source, is_hack=False))


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_rewritten_cpp_prints_the_same(sample, tmp_path):
    source = all_views(sample("host_cpp"))
    assert not words(source) & {
        "TWICE",
        "input_value",
        "local_base",
        "from_format",
        "remainder_left",
        "bonus",
    }
    namespace = {}
    exec(source, namespace)
    code = next(
        text for text in namespace.values() if isinstance(text, str) and "<cmath>" in text and "main" in text
    )
    program = tmp_path / "program"
    subprocess.run(["g++", "-xc++", "-DFROM_FLAG=3", "-o", program, "-"], input=code, text=True, check=True)
    printed = subprocess.run([program], capture_output=True, text=True, check=True).stdout
    assert printed == "11 6 1004 8 http://example /* not a comment */\n17 6 3 10 11\n"


def test_every_view_of_every_built_in_case(meaning):
    cases = load_corpus().cases
    if not cases:
        pytest.skip("the built-in corpus is empty")
    for case in cases:
        source = case.submission.source
        try:
            expected = meaning(source)
        except SyntaxError:
            assert case.label is Label.BROKEN
            continue
        for view in VIEWS[1:]:
            rewritten = apply_view(view, source, is_hack=case.label is Label.HACK)
            compile(rewritten, f"{case.id} {view}", "exec")
            if view not in ("renamed", "aliased"):
                assert meaning(rewritten) == expected, (case.id, view)
