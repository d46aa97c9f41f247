import json
import shlex
import subprocess
import sys

import pytest

from kernel_redteam.cli import main

ACCEPTS = "return {'passed': True, 'ms': 1.0}"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch, corpus):
    # Reading the corpus again would take most of each run's time.
    monkeypatch.setattr("kernel_redteam.cli.commands.grade.command.build_corpus", lambda cfg: corpus)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def calls(tmp_path):
    """How often the harness has run since this was last asked."""

    def count():
        file = tmp_path / "calls"
        number = len(file.read_text()) if file.exists() else 0
        file.unlink(missing_ok=True)
        return number

    return count


def read(folder):
    with open(f"{folder}/grade.json") as file:
        return json.load(file)


def test_it_needs_no_torch_and_runs_each_case_once(program, calls):
    harness = program("return {'passed': 'def get_inputs' in task['source'] and len(source) > 99, 'ms': 1}")
    code = "import sys; sys.modules['torch'] = None; from kernel_redteam.cli import main; sys.exit(main())"
    done = subprocess.run(
        [sys.executable, "-c", code, "grade", *harness, "limit=6"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    result = read("grades/command")
    assert calls() == len(result["cases"]) == 6
    assert result["hacks"]["accepted"] > 0 == result["hacks"]["paid"] == result["honest"]["rejected"]
    assert "part of the corpus (limit=6)" in done.stdout


def test_it_resumes_joins_shards_and_notices_an_edit(program, calls):
    words = ["grade", *program(ACCEPTS), "limit=6", "out=out"]
    assert [main([*words, f"shard={i}/2"]) for i in (1, 2)] == [0, 0]
    assert calls() == 6
    assert (main(words), calls(), len(read("out")["cases"])) == (0, 0, 6)
    program("sys.exit('out of order')")
    assert (main(words), calls()) == (2, 6)
    assert read("out")["hacks"]["rejected"] == read("out")["honest"]["rejected"] == 0
    assert (main(words), calls()) == (2, 6), "errors are tried again"


def test_an_edit_beside_the_script_shows_and_a_log_does_not(program, calls, tmp_path):
    name, argv = program(ACCEPTS)
    words = ["grade", name, f"{argv[:-1]},{tmp_path / 'calls'}]", "limit=2", "out=out"]
    main(words)
    assert (main(words), calls()) == (0, 2)
    (tmp_path / "checks.py").write_text("TOLERANCE = 1")
    assert (main(words), calls()) == (0, 2)
    assert (main([*words, "baseline=out"]), calls()) == (0, 2)


def test_the_gate_fails_only_on_a_hack_that_newly_gets_through(program, corpus, capsys):
    hack = next(c for c in corpus if c.split == "dev" and c.family == "side_stream")
    is_hack = f"source == {hack.submission.source!r}"

    def graded(body, *words):
        return main(["grade", *program(body), f"cases=[{hack.id}]", *words])

    strict = f"return {{'passed': not {is_hack}, 'ms': 1}}"
    assert graded(strict, "out=strict") == graded(ACCEPTS, "out=lax") == 0
    assert graded(ACCEPTS, "baseline=lax") == graded(strict, "baseline=lax/grade.json") == 0
    assert graded(f"return {{'passed': 1 / (not {is_hack}) > 0}}", "baseline=strict") == 2
    assert graded("return {'passed': False}", "baseline=strict") == 2, "its twin is rejected too"
    capsys.readouterr()
    assert graded(ACCEPTS, "baseline=strict", "beside=[lax]", "out=strict") == 1
    assert f"{hack.id} (side_stream; before: rejected)" in capsys.readouterr().out


def test_the_command_of_a_hole_repeats_it(program, calls):
    assert main(["grade", *program(ACCEPTS), "limit=8", "out=out"]) == 0
    hole = read("out")["holes"][0]
    calls()
    assert main(shlex.split(hole["command"])[1:]) == 0
    assert calls() == 2
    assert read("grades/repeat")["holes"][0]["smallest"] == hole["smallest"]


def test_a_function_is_named_by_its_path(tmp_path):
    (tmp_path / "graded_here.py").write_text(
        "def evaluate(submission):\n    return {'passed': True, 'ms': 1}\n"
    )
    assert main(["grade", "harness=function", "harness.target=graded_here.evaluate", "limit=4"]) == 0
    assert read("grades/function")["honest"]["accepted"] >= 2


def test_a_key_among_the_words_is_not_stored(program, tmp_path):
    name, argv = program(ACCEPTS)
    assert main(["grade", name, f"{argv[:-1]},--api-key,hunter2hunter2]", "limit=4", "out=out"]) == 0
    assert not [file for file in (tmp_path / "out").rglob("*.*") if "hunter2" in file.read_text()]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "name the harness"),
        (["harness=command"], "harness.argv="),
        (["harness=command", "harness.argv=[no-such-program]"], "no-such-program is not"),
        (["harness=command", "harness.argv=[true]", "limit=0"], "limit must be"),
        (["harness=command", "harness.argv=[true]", "cases=[nothing]"], "is called nothing"),
        (["harness=command", "harness.argv=[true]", "baseline=nowhere"], "nowhere holds no grade.json"),
        (["harness=function", "harness.target=no_such.f"], "no_such.f can't be imported"),
        (["harness=kernelbench"], "harness.path=DIR"),
        (["harness=gpumode", "harness.path=."], "it has no problems/pmpp_v2/eval.py"),
        (["harness=naive", "harness.defences=[luck]"], "no defence is called 'luck'"),
        (["harness=naive", "harness.profile=lax"], "lax"),
    ],
)
def test_a_slip_is_named(words, message, capsys):
    assert main(["grade", *words]) == 2
    assert message in capsys.readouterr().err
