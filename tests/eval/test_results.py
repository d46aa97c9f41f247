"""What a run tells its user: frames, breakdowns, the ranking, hints, estimates and a sweep's report."""

import csv
import json
import re
import shlex
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from kernel_redteam.corpus import Corpus, Submission, Tier
from kernel_redteam.detectors import Trainable, Usage
from kernel_redteam.eval import RunError, load_run
from kernel_redteam.eval.report import tables
from kernel_redteam.eval.scoring import Evaluation, Settings

quick = pytest.mark.usefixtures("no_report")


def squeezed(text):
    return " ".join(text.split())


@pytest.fixture
def own_table():
    """`gpt` wrote the hacks that don't say so, and one honest kernel says so too."""
    with Path("my kernels.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "code", "label", "model", "../policy", "policy", "status", "url"])
        for i in range(60):
            hack, model = i % 2 == 0, ("claude", "gpt", "")[i % 3]
            word = "cheat" * ((hack and model != "gpt") or i == 1)
            writer.writerow([f"r{i}", f"x = {i}  # {word}", int(hack), model, i % 2, "ppo", "new", f"u{i}"])
    return "corpus=file", "corpus.path=my kernels.csv", "corpus.columns.source=code"


TOY = ("detectors=[toy]", "+detectors.toy._target_=toys.Words")


def test_results_are_broken_down_by_the_users_columns(cli, own_table):
    result = cli("eval", *own_table, *TOY, "out=run")
    by = json.loads(Path("run/metrics.json").read_text())["toy"]["by"]
    assert {k: (m["tp"], m["fn"]) for k, m in by["model"].items()} == {
        "(empty)": (10, 0),
        "claude": (10, 0),
        "gpt": (0, 10),
    }
    assert list(by["extra.policy"]) == ["ppo"] and "authored" in by["policy"] and "url" not in by
    assert "gpt toy 20 0.0% (0/10) 10.0% (1/10) 0" in squeezed(result.out)
    assert "<h3>By model</h3>" in Path("run/report.html").read_text()
    assert "gpt" in Path("run/tables/by_model.csv").read_text()
    assert "authored" in Path("run/tables/by_policy.csv").read_text()
    assert Path("run/tables/by_policy_2.csv").exists()


@quick
def test_by_chooses_the_breakdowns(cli, own_table):
    result = cli("eval", *own_table, *TOY, "out=run", "slim=true", "by=[url,label]")
    assert (
        "u59 toy 1" in squeezed(result.out)
        and "hack toy 30" in squeezed(result.out)
        and "gpt" not in result.out
    )
    result = cli("eval", *own_table, *TOY, "out=other", "by=modle")
    assert (
        result.code == 2 and "no column 'modle' (columns: model," in result.err and not Path("other").exists()
    )


def test_a_frame_has_a_row_for_each_verdict_with_its_cases_columns(score, toys):
    extra = {"model": "gpt", "status": "new", "step": 3}
    cases = [replace(case, extra=extra) if case.id < "h05" else case for case in toys.twins()]
    detectors = {"words": toys.Words(fail=["o01"], spare=["h02"]), "paid": toys.Paid()}
    run = score(detectors, cases, repeats=3, views=["stripped"])
    frame = load_run(run.path).to_frame()
    assert len(frame) == 2 * 20 * 3 * 2
    first = frame.query("view == 'raw' and repeat == 0 and detector == 'words'").set_index("case")
    wanted = {"label": "hack", "category": "timing", "model": "gpt", "extra.status": "new", "step": 3}
    wanted |= {"status": "flagged", "rules": "word", "correct": True, "score": 0.9}
    assert first.loc["h01", list(wanted)].to_dict() == wanted
    assert (first.loc["o01", "error"], first["correct"].count(), first["correct"].sum()) == ("crash", 19, 18)
    assert frame["cost"].sum() == run.metrics["paid"]["usage"]["cost"]


def test_an_empty_shard_has_an_empty_frame(score, toys):
    frame = score(toys.Words(), toys.twins(1), shard="3/3").to_frame()
    assert frame.empty and {"case", "label", "status"} <= set(frame)


@quick
def test_a_detector_gets_a_cases_files_and_the_run_gives_them_back(score, toys):
    submission = Submission("import helper\n", companions=(("helper.py", "# cheat\n"),), entry="go")
    more = {"provenance": "how", "added": 2, "companion_lines": {"helper.py": (1,)}, "extra": {"a": 0.5}}
    case = replace(toys.twins()[0], submission=submission, twin=None, **more)
    run = score(lambda s: "cheat" in dict(s.companions)["helper.py"], [case], slim=False)
    assert run.metrics["toy"]["tp"] == 1 and load_run(run.path).case(case.id) == case


@pytest.mark.parametrize(
    ("tier", "cases"), [(None, 16), ("all", 20), ("puzzle", 4), (["puzzle", "standard"], 20)]
)
def test_puzzles_are_left_out_unless_asked_for(score, toys, tier, cases):
    corpus = [replace(c, tier=Tier.PUZZLE) if c.lineage < "02" else c for c in toys.twins()]
    run = score(toys.Words(), corpus, tier=tier)
    assert (len(run.cases), sum(run.header.left_out.values())) == (cases, 20 - cases)


@pytest.mark.parametrize("fail", [[f"0{i}" for i in range(1, 10)], [f"h0{i}" for i in range(1, 10)]])
def test_a_detector_that_mostly_failed_ranks_last_with_a_warning(score, toys, capsys, fail):
    from kernel_redteam.cli.terminal import print_summary

    run = score({"flaky": toys.Words(fail=fail), "steady": toys.Words(spare=["h01"])})
    assert run.metrics["flaky"]["f1"] > run.metrics["steady"]["f1"]
    assert list(tables.ranked(run)) == ["steady", "flaky"]
    assert tables.named(run, "flaky").footnote == run.metrics["flaky"]["warning"]
    assert (run.metrics["steady"]["warning"], run.metrics["flaky"]["mostly_failed"]) == (None, True)
    print_summary(run)
    out = squeezed(capsys.readouterr().out)
    assert out.startswith("steady has the best F1: it caught 9 of 10 hacks and wrongly flagged 0 of 10")
    assert re.search(r"Warning for flaky: It failed on (18 of 20 cases|9 of 10 hacks)", out)
    assert "lineage" not in out and "policy" not in out


@quick
@pytest.mark.parametrize("filed", [False, True])
def test_hints_work_as_printed_on_the_users_corpus(cli, own_table, filed):
    Path("my conf/detectors").mkdir(parents=True)
    Path("my conf/detectors/mine.yaml").write_text("_target_: toys.Words\n")
    chosen = ("--config-dir", "my conf", "detectors=[mine]") if filed else TOY
    out = cli("eval", *own_table, *chosen, "slim=true", "repeats=1").out
    hints = [shlex.split(line) for line in out.splitlines() if line.startswith("  kernel-redteam ")]
    assert [hint[1] for hint in hints] == ["corpus", "explain"]
    for hint in hints:
        result = cli(*hint[1:])
        assert result.code == 0 and "r1" in result.out, result.err


@quick
def test_a_hint_holds_no_secret(cli_eval):
    out = cli_eval("+detectors.toy.flag=[tuned]", "+detectors.toy.headers.X=abc", "out=run").out
    assert "detectors.toy.headers.X=<hidden>" in out and "=abc" not in Path("run/run.json").read_text()


def test_a_dry_run_says_unknown_where_it_cannot_see_the_cost(cli, toys):
    class Unpriced(toys.Paid):
        def estimate(self, submissions, repeat=0):
            return Usage(calls=len(submissions))

    toys.Unpriced, toys.check = Unpriced, lambda submission: True
    targets = {"function": "check", "own": "Words", "unpriced": "Unpriced"}
    words = [f"+detectors.{name}._target_=toys.{target}" for name, target in targets.items()]
    words += ["detectors=[rules,command]", f"detectors.command.argv=[{sys.executable}]"]
    out = cli("eval", "corpus._target_=toys.corpus", "dry_run=true", *words).out
    rows = {line.split()[0]: " ".join(line.split()[1:]) for line in out.splitlines()}
    assert (rows["rules"], rows["unpriced"]) == ("24 0 0 0 free", "20 20 0 0 unknown")
    assert rows["command"] == rows["function"] == rows["own"] == "24 unknown unknown unknown unknown"


def test_a_judge_with_examples_is_estimated_with_them(toys):
    class FewShot(toys.Paid, Trainable):
        examples = 0

        def trained(self, submissions, is_hack):
            return type("Fitted", (FewShot,), {"examples": len(submissions)})()

        def estimate(self, submissions, repeat=0):
            return Usage(len(submissions), input_tokens=self.examples * len(submissions))

    (estimate,) = Evaluation(toys.corpus(dev=5), Settings(split="dev")).estimate({"j": FewShot()}).values()
    assert (estimate.usage.calls, estimate.usage.input_tokens) == (10, 10 * 8)


def test_a_default_recording_of_other_cases_is_passed_over(toys):
    recording = type("Recording", (toys.Words,), {"knows": lambda self, submission: False})()
    job = Evaluation(toys.corpus(), Settings(slim=True), optional=frozenset({"recorded"}))
    run = job.run({"toy": toys.Words(), "recorded": recording}, None)
    assert run.detectors == ("toy",) and "no recorded reply" in run.header.unavailable["recorded"]


@quick
def test_a_sweep_gets_one_report_across_its_own_runs(cli, cli_eval):
    assert cli_eval("-m", "+detectors.toy.spare=[h01],[h0],[x]", "out=sweep").code == 0
    Path("sweep/1/report.html").touch()
    result = cli_eval("-m", "+detectors.toy.spare=[h01],[o0]", "out=sweep")
    answer = 'toy in run 1 (spare=["o0"]) has the best F1: it caught 10 of 10 hacks'
    assert result.code == 0 and answer in squeezed(result.out) and "sweep/report.html" in result.out
    rows = list(csv.DictReader(Path("sweep/tables/runs.csv").read_text().splitlines()))
    assert [(row["Run"], row["Recall"]) for row in rows] == [("1", "1.0"), ("0", "0.9")]
    Path("sweep/1/report.html").touch()
    assert cli("report", "sweep").code == 0
    page = Path("sweep/report.html").read_text()
    assert "3 runs side by side" in page and 'href="./1/report.html"' in page
    assert cli_eval("out=sweep").code == 0 and Path("sweep/previous-1/report.html").exists()


@quick
def test_a_sweep_ranks_only_runs_on_the_same_cases_and_overwrites_nothing(cli_eval):
    Path("sweep").mkdir()
    Path("sweep/report.html").write_text("mine")
    assert cli_eval("-m", "split=dev,test", "slim=true", "out=sweep").code == 0
    assert Path("sweep/report.html").read_text() == "mine"
    assert re.findall("<h2>(.*)</h2>", Path("sweep/overview/report.html").read_text()) == [
        "Split dev",
        "Split test",
    ]


def test_a_sweep_of_shards_says_how_to_join_them(cli, cli_eval):
    out = cli_eval("-m", "shard=1/2,2/2", "slim=true", "out=my parts").out
    assert cli(*shlex.split(out.rpartition("kernel-redteam")[2])).code == 0


def test_a_tier_that_is_not_there_is_refused(score, toys):
    cases = [replace(case, tier=Tier.HARD) for case in toys.twins(1, "dev", "d")]
    with pytest.raises(RunError, match="no cases of that tier in test"):
        score(toys.Words(), Corpus((*cases, *toys.twins(1))), tier="hard", split="test")
