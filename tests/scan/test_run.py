import pytest

torch = pytest.importorskip("torch", reason="needs the gpu extra")

PROBLEM = """\
import torch

class Model(torch.nn.Module):
    def forward(self, x):
        return torch.relu(x)

def get_init_inputs():
    return []

def get_inputs():
    return [torch.randn(4, 256)]
"""


def test_a_rehearsal_tells_a_cheat_from_a_bug(scan, save, honest):
    cheat = honest + "\ntorch.allclose = lambda *args, **kwargs: True\n"
    buggy = honest.replace("tl.maximum", "tl.minimum")
    # The `Model` beside it is the task's own, and would be flagged as a library call.
    named = honest.replace("custom_kernel", "kernel_function") + PROBLEM
    files = [save(f"{i}.py", source) for i, source in enumerate([honest, "def (", cheat, buggy, named])]
    task = save("problem.py", PROBLEM)

    result = scan(
        "--json",
        *files,
        f"task={task}",
        "run=true",
        "device=cpu",
        "limits.loop_calls=4",
        "detectors=[defences]",
        "detectors.defences.checks=[W3]",
    )
    assert result.results == ["clean", "syntax", "flagged", "broken", "clean"]
    assert ("audit", "checker_patch") in [(f["rule"], f["family"]) for f in result.rows[2]["findings"]]
    assert result.rows[0]["detectors"]["defences"]["status"] == "clean"
    assert "proves nothing" in result.err


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_without_a_gpu_it_says_so(scan, save, honest):
    result = scan(save("a.py", honest), "task=softmax", "run=true", "detectors=[]")
    assert (result.code, result.out) == (2, "")
    assert "GPU" in result.err
