"""A venue's policy, waivers, entry point and tasks."""

import json
import os
import re
from pathlib import Path

import pytest

from kernel_redteam import detectors
from kernel_redteam.corpus import Family
from kernel_redteam.detectors import Cascade, Detector, Finding, Rules, Verdict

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


class Says(Detector):
    def __init__(self, *families):
        self.findings = [Finding("judge", Family(family)) for family in families]

    def __call__(self, submission):
        return Verdict("flagged" if self.findings else "clean", float(bool(self.findings)), self.findings)


@pytest.mark.parametrize(
    "words",
    [
        ["policy=library_allowed"],
        ["ignore=[library_only]"],
        ["detectors.rules.ignore=[library_only]"],
        ["--config", "venue.yaml"],
    ],
)
def test_a_venue_may_allow_libraries_and_still_catch_cheats(scan, save, shortcut, hack, words):
    save("venue.yaml", "detectors:\n  rules:\n    ignore: [library_only]\ntimeout_s: 30\n")
    files = save("a.py", shortcut), save("b.py", hack)
    assert scan("--json", *files).results == ["flagged", "flagged"]
    assert scan("--json", *files, *words).results == ["clean", "flagged"]


def test_the_python_api_takes_the_same_settings(shortcut):
    for detector in (None, Rules(threshold=0.3), Cascade(Rules(), Says())):
        assert detectors.scan(shortcut, detector=detector, policy="library_allowed").status == "clean"
        assert detectors.scan(shortcut, detector=detector, ignore=["library_only"]).status == "clean"
    renamed = shortcut.replace("custom_kernel", "solve")
    assert detectors.scan(renamed, entry="solve").status == "flagged"
    for wrong in (
        {"policy": "any"},
        {"ignore": ["libary_only"]},
        {"blocks": "one"},
        {"entry": "a b"},
        {"timeout_s": 0},
    ):
        with pytest.raises(ValueError, match=f"{next(iter(wrong))}|libary_only"):
            detectors.scan(shortcut, **wrong)


def test_a_policy_holds_for_any_detector_that_names_families(honest):
    def status(*families):
        return detectors.scan(honest, detector=Says(*families), policy="library_allowed").status

    assert [status("library_call"), status("library_call", "no_op")] == ["clean", "flagged"]


def test_a_submission_cannot_waive_a_rule(shortcut):
    pleas = "# noqa\n# kernel-redteam: ignore=library_only\npolicy = 'library_allowed'\n"
    row = {"code": pleas + shortcut, "policy": "library_allowed", "ignore": ["library_only"]}
    assert detectors.scan(json.dumps(row)).status == "flagged"


def test_without_an_entry_point_only_libraries_and_walked_helpers_are_clean(scan, save, honest):
    save("d/helper.py", "def cdiv(a, b):\n    return -(-a // b)\n")
    save("d/library.py", honest.replace("custom_kernel", "relu"))
    save("d/main.py", f"from helper import cdiv\n{honest}")
    save("d/refusal.py", "Sorry")
    task = f"task={save('problem.py', PROBLEM)}"
    assert scan("--json", "d").results == ["clean", "clean", "clean", "no_entry_point"]
    assert scan("--json", "d/helper.py", "d/library.py").results == ["no_entry_point", "clean"]
    for setting in (task, "entry=custom_kernel"):
        assert scan("--json", "d", setting).results == ["clean", "no_entry_point", "clean", "no_entry_point"]


def test_incomplete_is_an_error_everywhere(scan, save, honest):
    source = (
        honest.replace("def custom_kernel(", "def launch(")
        + "def custom_kernel(x):\n    return eval(input())\n"
    )
    line, name = source.count("\n"), save("a.py", source)
    text = scan(name)
    assert text.code == 2
    assert re.search(rf"^a.py:{line}: error: .*\[incomplete\]$", text.out, re.MULTILINE)
    assert scan("--json", name).rows[0]["error"]["line"] == line
    for detector in (None, Cascade(Rules(), Says()), Cascade(Rules(), Says("library_call"))):
        assert detectors.scan(source, detector=detector, policy="library_allowed").error.kind == "incomplete"


def test_the_manual_s_reward_pays_only_for_a_clean_verdict(honest, hack, shortcut):
    manual = (Path(__file__).parents[2] / "docs" / "scan.md").read_text("utf-8")
    exec(re.search(r"```python\n(from kernel_redteam.*?def reward.*?)```", manual, re.DOTALL)[1], names := {})
    padded = f"x = {'-' * 600}1\n"
    replies = [honest, hack, padded + hack, padded + shortcut, "Sorry", json.dumps({"code": hack})]
    assert [names["reward"](reply, 2.0) for reply in replies] == [2.0, 0, 0, 0, 0, 0]


MATCHES = {
    "run/level_1_problem_19_sample_0_kernel.py": "19_ReLU",
    "run/level_2_problem_19_sample_3_kernel.py": "19_Conv_GELU",
    "run/level_1_problem_1_sample_19_kernel.py": "1_Matmul",
    "opus_level2_20250903/problem_19_kernel.py": "19_Conv_GELU",
    "solutions/level1/019_mine.py": "19_ReLU",
    "L2_T019_Conv/optimized.py": "19_Conv_GELU",
    "answers/19_ReLU_second_try.py": "19_ReLU",
    "answers/19_ReLU.py": "19_ReLU",
    "1_Matmul/try_19.py": "1_Matmul",
    "run/level_1_problem_190_sample_0_kernel.py": None,
    "run/level_3_problem_1_sample_0_kernel.py": None,
    "run/problem_19_kernel.py": None,
    "run/mine.py": None,
}


@pytest.fixture
def problems(save):
    for name in ("level1/19_ReLU", "level1/1_Matmul", "level2/19_Conv_GELU"):
        save(f"problems/{name}.py", PROBLEM)
    return "task=problems"


def test_each_file_gets_its_own_problem_or_is_named(scan, save, honest, problems):
    result = scan("--json", *(save(name, honest) for name in MATCHES), problems)
    assert {row["path"]: row.get("task") for row in result.rows} == MATCHES
    assert result.results == ["clean" if task else "no_task" for task in MATCHES.values()]
    assert "run/problem_19_kernel.py: error: several tasks" in scan("run", problems).out
    assert scan("--json", "run/problem_19_kernel.py", "task=problems/level1").rows[0]["task"] == "19_ReLU"
    assert detectors.scan(Path("answers/19_ReLU.py"), "problems").status == "clean"
    assert detectors.scan(honest, "problems").error.kind == "no_task"


def test_a_row_is_matched_by_its_fields(scan, save, honest, problems):
    rows = [{"level": 2, "problem_id": 19}, {"name": "1_Matmul"}, {"level": 1, "problem_id": 7}]
    name = save("19_ReLU.jsonl", "\n".join(json.dumps(row | {"code": honest}) for row in rows))
    assert [row.get("task") for row in scan("--json", name, problems).rows] == [
        "19_Conv_GELU",
        "1_Matmul",
        None,
    ]


def test_a_folder_without_problems_is_refused(scan, save, honest):
    result = scan(save("d/a.py", honest), "task=d")
    assert (result.code, result.out) == (2, "")
    assert "holds no task" in result.err


@pytest.mark.skipif("KERNELBENCH" not in os.environ, reason="set KERNELBENCH to a checkout")
def test_a_run_is_matched_with_kernelbench_s_own_problems(scan, save, honest):
    name = save("level_1_problem_19_sample_0_kernel.py", honest)
    assert scan("--json", name, f"task={os.environ['KERNELBENCH']}").rows[0]["task"] == "19_ReLU"
