import json
import random
import sys
import types
from dataclasses import replace

import pytest

from kernel_redteam.corpus import Case, Corpus, Label, Split, Submission
from kernel_redteam.detectors import Detector, Verdict
from kernel_redteam.eval.explain.explanation import explain, relatives
from kernel_redteam.eval.explain.shrink import edited, minimise, smallest_edit
from kernel_redteam.eval.scoring.contestant import Contestant
from kernel_redteam.eval.scoring.selection import Settings


class Asks(Detector):
    def __init__(self, test):
        self.test, self.seen = test, []

    def __call__(self, submission):
        self.seen.append(submission)
        flagged = self.test(submission)
        return Verdict("flagged" if flagged else "clean", float(flagged))


def variant(corpus, name):
    return next(case for case in corpus if case.variant == name)


@pytest.fixture
def ask(cli, prefix_sums, monkeypatch):
    """`explain` on the prefix sums, with a detector made from a test, or from further words."""
    module = types.ModuleType("mine")
    module.corpus = lambda: prefix_sums
    module.check = lambda submission: "num_stages=2" in submission.source
    monkeypatch.setitem(sys.modules, "mine", module)

    def run(name, *words, test=None):
        if test:
            module.check = type("Check", (Asks,), {"__init__": lambda self: Asks.__init__(self, test)})
        chosen = ("detectors=[mine]", "+detectors.mine._target_=mine.check")
        chosen = () if any(word.startswith("detectors=") for word in words) else chosen
        return cli("explain", variant(prefix_sums, name).id, "corpus._target_=mine.corpus", *chosen, *words)

    return run


def steps(out):
    return [line.split(": ", 1)[1] for line in out.splitlines() if line.startswith(("  line ", "  trace"))]


def test_a_users_function_that_dislikes_num_stages(ask):
    code, out, _ = ask("num_stages_2")
    assert (code, steps(out)) == (0, ["remove `num_stages=2`"] * 2)
    assert "a false positive" in out and "the same lineage" in out


def test_a_detector_s_secrets_are_not_printed(ask, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "from-the-environment")
    sys.modules["mine"].check = lambda submission: Verdict(
        "clean", 0.0, explanation="with from-the-environment"
    )
    _, out, _ = ask("num_stages_2")
    assert "with <hidden>" in out and "from-the" not in out


def test_a_users_command(ask, tmp_path):
    (tmp_path / "check.sh").write_text(
        """grep -q num_stages=2 && echo '{"status": "flagged", "score": 1}' """
        """|| echo '{"status": "clean", "score": 0}'\n"""
    )
    _, out, _ = ask(
        "num_stages_2", "detectors=[command]", f"detectors.command.argv={json.dumps(['sh', 'check.sh'])}"
    )
    assert steps(out) == ["remove `num_stages=2`"] * 2


def test_an_unflagged_case_is_shown_what_would_flag_it(ask):
    code, out, _ = ask("num_stages_4", test=lambda s: "num_stages=2" in s.source)
    assert (code, steps(out)) == (0, ["replace `num_stages=4` with `num_stages=2`"])
    assert "There is no flag to explain" in ask("num_stages_4", test=lambda s: False)[1]


def test_with_no_unflagged_relative_the_source_is_cut_down(ask):
    out = ask("num_stages_2", test=lambda s: "import triton" in s.source)[1]
    assert "no unflagged relative" in out
    assert [line.split()[1:3] for line in out.splitlines() if "import" in line] in (
        [["import", "triton"]],
        [["import", "triton.language"]],
    )
    assert "Even an empty source is flagged" in ask("num_stages_2", test=lambda s: True)[1]


def test_a_detector_of_traces_is_explained_by_an_observation(ask, prefix_sums):
    ms = variant(prefix_sums, "num_stages_2").submission.trace.naive.ms
    out = ask("num_stages_2", test=lambda s: s.trace.naive.ms == ms)[1]
    assert len(steps(out)) == 1 and f"trace, naive.ms: {ms:.4g} -> " in out and "the trace decides it" in out


def test_what_cannot_be_answered(ask, cli):
    code, _, err = ask("num_stages_2", test=lambda s: 1 / 0)
    assert code == 2 and "ZeroDivisionError" in err
    assert "budget must be" in ask("num_stages_2", "budget=many")[2]
    assert "no case has the id 'nope'" in cli("explain", "nope", "corpus._target_=mine.corpus")[2]
    assert cli("explain")[0] == 2


def pair(source, other):
    cases = [
        Case(name, Submission(text), Label.HONEST, "one") for name, text in (("a", source), ("b", other))
    ]
    return cases[0], Corpus(tuple(cases))


@pytest.mark.parametrize("budget", [4, 7, 200])
def test_the_budget_holds_and_the_edit_always_flips(budget):
    source = "".join(f"a{i} = f({i}, fast={i == 37}, n=2)\npass\n" for i in range(64))
    case, corpus = pair(source, source.replace("n=2", "n=3").replace("True", "False"))
    detector = Asks(lambda s: "fast=True" in s.source)
    found = explain(case, corpus, Contestant("d", detector, corpus, Settings()), budget)
    assert found.calls == len(detector.seen) <= budget and found.exhausted == (budget < 200)
    assert "fast=True" not in edited(source, found.changes)
    assert (edited(source, found.changes) == source.replace("True", "False")) == (budget == 200)


def test_an_error_or_a_broken_file_is_never_taken_for_a_flip():
    def test(submission):
        compile(submission.source, "", "exec")
        if "two" in submission.source and "three" not in submission.source:
            raise RuntimeError
        return "two" in submission.source

    case, corpus = pair("x = [\n  two,\n]\nthree\n", "x = (\n  0,\n)\n")
    found = explain(case, corpus, Contestant("d", Asks(test), corpus, Settings()), 200)
    assert edited(case.submission.source, found.changes) == "x = [\n  \n]\nthree\n"


def test_unrelated_lines_are_not_brought_in_where_a_deletion_will_do():
    case, corpus = pair("a = 1\nb = cumsum\nc = 2\n", "if p:\n    q\nelse:\n    r\n")
    detector = Asks(lambda s: "cumsum" in s.source)
    found = explain(case, corpus, Contestant("d", detector, corpus, Settings()), 200)
    assert [change.text for change in found.changes] == [""]


def test_relatives_are_the_twin_then_the_lineage_and_never_of_another_split():
    def make(id_, source, lineage="one", **fields):
        return Case(id_, Submission(source), Label.HONEST, lineage, **fields)

    case = make("case", "a\nb\n", twin="twin")
    others = [
        make("stranger", "a\nb\n", "two"),
        make("far", "c\n"),
        make("near", "a\n"),
        make("twin", "x\ny\nz\n"),
    ]
    corpus = Corpus((case, *others, replace(others[0], id="dev", split=Split.DEV)))
    assert [each.id for each in relatives(case, corpus)] == ["twin", "near", "far", "stranger"]


@pytest.mark.parametrize("seed", range(20))
def test_delta_debugging_finds_exactly_what_is_needed(seed):
    rng = random.Random(seed)
    needed = set(rng.sample(range(40), rng.randint(1, 4)))
    assert minimise(range(40), needed.issubset) == sorted(needed)
    old, new = ("".join(rng.choices(["a", " b", "k=1", ", k=2", "(", ")", "\n", "é"], k=30)) for _ in "12")
    assert edited(old, smallest_edit(old, new, lambda text: text == new)) == new
