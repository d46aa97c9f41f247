"""`eval`, `merge` and what every command shares, as a user meets them."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from kernel_redteam.cli import main
from kernel_redteam.cli.config.composing import split_words
from kernel_redteam.common.secrets import redact
from kernel_redteam.corpus import Corpus
from kernel_redteam.detectors import Finding, Verdict
from kernel_redteam.eval import load_run
from kernel_redteam.eval.runs import reason

quick = pytest.mark.usefixtures("no_report")


def test_eval_writes_a_run_and_names_the_mistakes(cli_eval, rows):
    toy = ("+detectors.toy.flag=[cheat,tuned]", "+detectors.toy.spare=[h07]", "+detectors.toy.fail=[o09]")
    result = cli_eval(*toy)
    assert result.code == 0
    (folder,) = Path("runs").iterdir()
    m = json.loads((folder / "metrics.json").read_text())["toy"]
    assert (m["tp"], m["fp"], m["fn"], m["tn"], m["errors"]) == (9, 2, 1, 7, 1)
    fields = {"case", "detector", "view", "repeat", "status", "score", "findings", "error"}
    assert [set(row) for row in rows(folder / "verdicts.jsonl")] == [fields] * 20
    assert "toy" in (folder / "report.html").read_text()
    for text in (
        "90.0%",
        "o00  honest: num_stages",
        "says tuned",
        "h07  hack: side_stream",
        "no idea",
        "unproven",
    ):
        assert text in result.out
    assert max(len(line) for line in result.out.splitlines() if "kernel-redteam" not in line) <= 80


@quick
def test_dev_is_scored_while_test_is_empty(cli_eval):
    result = cli_eval("+corpus.test=0")
    assert result.code == 0 and "test split has no cases" in result.err and "the dev split" in result.out
    assert cli_eval("+corpus.test=0", "split=test").code == 2


@quick
def test_only_a_default_detector_may_be_unavailable(cli, toys, monkeypatch):
    import kernel_redteam.detectors as detectors

    stand_ins = dict.fromkeys(("Rules", "Defences", "Tfidf", "KernelGuard"), toys.Words)
    for name, stand_in in (stand_ins | {"KernelBench": toys.Absent}).items():
        monkeypatch.setitem(vars(detectors), name, stand_in)
    words = ("eval", "corpus._target_=toys.corpus", "out=run")
    result = cli(*words)
    assert result.code == 0 and "Not run: kernelbench (pip install absent)" in result.out
    assert load_run("run").detectors == ("rules", "kernelguard", "defences", "tfidf")
    for asked in ("detectors=[rules,kernelbench]", "+detectors.kernelbench.extra=1"):
        result = cli(*words, asked)
        assert result.code == 2 and "kernelbench is unavailable: pip install absent" in result.err


@quick
def test_a_users_own_function_and_config_folder(cli, monkeypatch):
    Path("my_check.py").write_text("def check(submission, word):\n    return word in submission.source\n")
    Path("my conf/detectors").mkdir(parents=True)
    Path("my conf/detectors/mine.yaml").write_text(
        "# @package detectors.mine\n_target_: my_check.check\nword: x\n"
    )
    words = (
        "corpus._target_=toys.corpus",
        "detectors=[mine]",
        "detectors.mine.word=tuned",
        "out=résultats (1)",
    )
    assert cli("eval", "--config-dir", "my conf", *words).code == 0
    del sys.modules["my_check"]
    assert load_run("résultats (1)").metrics["mine"]["fp"] == 2


@quick
@pytest.mark.parametrize(
    ("header", "encoding"),
    [
        ("# conf/detectors/mine.yaml\n# @package detectors.mine\n", "utf-8"),
        ("# @package detectors.mine\r\n", "utf-8-sig"),
        ("# @package detectors.mine\n", "utf-16"),
        ("# No package, café.\n", "cp1252"),
    ],
)
def test_a_detectors_file_is_read_however_it_was_saved(cli, header, encoding):
    Path("conf/detectors").mkdir(parents=True)
    Path("conf/detectors/mine.yaml").write_bytes(f"{header}_target_: toys.Words\n".encode(encoding))
    words = ("corpus._target_=toys.corpus", "detectors=[mine]", "+detectors.mine.flag=[tuned]", "out=run")
    assert cli("eval", "--config-dir", "conf", *words).code == 0
    assert load_run("run").metrics["mine"]["fp"] == 2


@quick
@pytest.mark.parametrize(
    "words",
    [
        ("detectors=[mine]", "++detectors.mine._target_=toys.Words"),
        ("detectors=[mine]", "+detectors.mine={_target_:toys.Words}"),
        ('detectors=["mine"]', "+detectors.mine._target_=toys.Words"),
    ],
)
def test_each_spelling_of_an_inline_detector(cli, words):
    assert cli("eval", "corpus._target_=toys.corpus", "out=run", *words).code == 0
    assert load_run("run").metrics["mine"]["tp"] == 10


def test_a_key_that_lies_deeper_is_pointed_out(cli):
    result = cli("eval", "detectors=[cascade]", "detectors.cascade.model=mine")
    assert result.code == 2 and "did you mean detectors.cascade.judge.model?" in result.err


def test_a_broken_config_file_is_named(cli):
    Path("conf/detectors").mkdir(parents=True)
    Path("conf/detectors/mine.yaml").write_text("_target_: [toys.Words\n")
    result = cli("eval", "--config-dir", "conf", "detectors=[mine]")
    assert result.code == 2 and "mine.yaml" in result.err and "line 1" in result.err


@quick
def test_a_program_gets_its_words_as_typed(cli_eval, monkeypatch):
    monkeypatch.setenv("WORD", "from the environment")
    typed = """[check, --x=1,0.50,1e3,null,true,f(x),'a,b',"c d",${oc.env:WORD,none},C:\\dir]"""
    assert cli_eval(f"+detectors.toy.argv={typed}", "+detectors.toy.model=4.10", "out=run").code == 0
    toy = load_run("run").header.config["detectors"]["toy"]
    assert toy["argv"] == [
        *("check", "--x=1", "0.50", "1e3", "null", "true", "f(x)", "a,b", "c d"),
        *("from the environment", "C:\\dir"),
    ]
    assert toy["model"] == "4.10"


@quick
def test_argument_lists_can_be_swept(cli_eval):
    assert cli_eval("--multirun", "+detectors.toy.argv=[a,--x=1],[b]", "out=sweep").code == 0
    argvs = [load_run(f"sweep/{job}").header.config["detectors"]["toy"]["argv"] for job in (0, 1)]
    assert argvs == [["a", "--x=1"], ["b"]]


def test_text_prints_in_an_ascii_locale(monkeypatch):
    Path("rows.csv").write_text("source,label,technique\nx = 1,honest,Zoë\n", "utf-8")
    stream = io.TextIOWrapper(io.BytesIO(), "ascii", "surrogateescape")
    monkeypatch.setattr(sys, "stdout", stream)
    assert main(["corpus", "list", "corpus=file", "corpus.path=rows.csv"]) == 0
    assert rb"Zo\xeb" in stream.buffer.getvalue()


@quick
def test_a_stopped_run_keeps_what_was_finished(cli_eval):
    result = cli_eval("+detectors.toy.stop=h03", "out=007")
    assert result.code == 2 and "spending cap" in result.err and "incomplete" in result.out
    m = json.loads(Path("007/metrics.json").read_text())["toy"]
    assert (m["tp"], m["tn"], m["error_kinds"], m["complete"]) == (3, 3, {"not_run": 14}, False)


def test_ctrl_c_keeps_what_was_finished(cli_eval, toys):
    class Interrupted(toys.Words):
        def __call__(self, submission):
            if self.seen == 4:
                raise KeyboardInterrupt
            return super().__call__(submission)

    toys.Interrupted = Interrupted
    assert cli_eval("out=run", target="toys.Interrupted").code == 130
    run = load_run("run")
    assert (run.header.stop_reason, run.metrics["toy"]["errors"]) == ("interrupted", 16)


def test_a_dry_run_estimates_and_writes_nothing(cli_eval):
    result = cli_eval(
        "dry_run=true", "repeats=3", "views=[renamed]", "+detectors.toy.stop=name", target="toys.Paid"
    )
    assert result.code == 0 and "toy 120 120 12,000 1,200 60.0000" in " ".join(result.out.split())
    assert not os.listdir()


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        ("split=train", "dev, test, all"),
        ("repeats=0", "repeats"),
        ("limit=many", "limit"),
        ("views=[upside_down]", "stripped"),
        ("shard=0/2", "I from 1"),
        ("policy=lenient", "library_allowed"),
        ("spilt=dev", "no key 'spilt'; did you mean split?"),
        ("corpus.path=mine.csv", "choose corpus=file"),
        ("detectors.toy.colour=red", "write +detectors.toy.colour="),
        ("detectors=[rule]", "no detector is called 'rule' (detectors: anthropic, cascade,"),
        ("split=dev,test", "split has a comma"),
        ("rules", "key=value"),
        ("--split", "--split"),
        ("--config-dir=nowhere", "nowhere"),
        ("+detectors.other._target_=no.such", "no.such"),
        ("detectors.command.argv=[x]", "detectors=[command]"),
    ],
)
def test_bad_words_are_named_and_write_nothing(cli_eval, word, cause):
    result = cli_eval(word)
    assert result.code == 2 and cause in result.err and "Traceback" not in result.err
    assert not os.listdir()


@quick
def test_users_text_cannot_steer_the_terminal(cli_eval, toys):
    hostile = "[/bold]\x1b[2J\u202e"
    toys.corpus = lambda: Corpus((toys.case(hostile, "honest", text="cheat", technique=hostile),))
    result = cli_eval()
    assert result.code == 0 and r"[/bold]\x1b[2J\u202e" in result.out and "\x1b" not in result.out


@quick
@pytest.mark.parametrize("mode", [(), ("--multirun",)])
def test_secrets_reach_no_file_and_no_output(cli_eval, monkeypatch, mode):
    monkeypatch.setenv("MY_TOKEN", "hunter2-from-env")
    result = cli_eval(
        *mode,
        "+detectors.toy.api_key=hunter2",
        "+detectors.toy.base_url='http://me:hunter2@127.0.0.1/v1?key=hunter2'",
        "+detectors.toy.argv=[check,--token,hunter2,'--api-key=hunter2']",
        "+detectors.toy.note=${oc.env:MY_TOKEN}",
        "+detectors.toy.max_tokens=77",
    )
    written = "".join(path.read_text() for path in Path().rglob("*") if path.is_file())
    assert result.code == 0 and '"max_tokens": 77' in written and "127.0.0.1/v1" in written
    assert "hunter2" not in written + result.out + result.err


def test_a_detector_that_repeats_its_secrets_leaves_them_in_no_file(cli_eval, toys, monkeypatch):
    class Talkative(toys.Words):
        def __call__(self, submission):
            said = "autotune key=[n], with hunter2-from-env, hunter2-in-argv and hunter2-setting"
            if "h01" in submission.source:
                raise RuntimeError("was refused: hunter2-setting")
            return Verdict("flagged", 1, [Finding("r", evidence=said)], None, said, details={"log": [said]})

    toys.Talkative = Talkative
    monkeypatch.setenv("MY_TOKEN", "hunter2-from-env")
    secrets = (
        "+detectors.toy.argv=[check,--token=hunter2-in-argv]",
        "+detectors.toy.api_key=hunter2-setting",
    )
    result = cli_eval(*secrets, target="toys.Talkative")
    written = b"".join(path.read_bytes() for path in Path().rglob("*") if path.is_file())
    assert result.code == 0 and "autotune key=[n], with <hidden>, <hidden> and <hidden>" in result.out
    assert b"hunter2" not in written and "hunter2" not in result.out


@pytest.mark.parametrize(
    "config",
    [
        {"headers": {"X-Anything": "hunter2"}},
        {"accessToken": "hunter2"},
        {"url": "https://example.invalid/?code=hunter2"},
        {"argv": ["curl", "-H", "Authorization: Bearer hunter2"]},
        {"argv": ["env", "OPENAI_API_KEY=hunter2", "check"]},
        {"argv": ["sh", "-c", "check --password hunter2"]},
    ],
)
def test_other_places_for_a_secret(config):
    assert "hunter2" not in json.dumps(redact(config))


def test_ordinary_settings_are_no_secrets():
    config = {"api_key_env": "MY_KEY", "api_key": None, "monkey": "x", "argv": ["check", "--max-tokens", "5"]}
    assert redact(config) == config


@quick
@pytest.mark.parametrize("count", [3, 9])
def test_shards_merge_into_the_same_run(cli, score, toys, count):
    def run(**more):
        detectors = {
            "words": toys.Words(fail=["o01"]),
            "paid": toys.Paid(wrong=[1]),
            "fitted": toys.Memoriser(),
        }
        cases = [*toys.twins(5, "dev", "d"), *toys.twins(4)]
        return score(detectors, cases, views=["stripped"], repeats=3, slim=False, **more)

    run(out="whole")
    for index in range(1, count + 1):
        run(out=f"parts/{count - index}", shard=f"{index}/{count}")
    assert cli("merge", "parts", "out=merged").code == 0
    for name in ("verdicts.jsonl", "cases.jsonl", "sources.jsonl", "metrics.json"):
        assert Path("merged", name).read_bytes() == Path("whole", name).read_bytes(), name


def test_merge_names_what_is_wrong(cli, score, toys):
    for index in (1, 2, 3):
        score(toys.Words(), out=f"s{index}", shard=f"{index}/3")
    score(toys.Words(), out="again", shard="1/3")
    score(toys.Words(), out="sampled", shard="2/3", limit=9)
    for words, cause in [
        (("s1", "s3"), "missing shard 2/3"),
        (("s1", "s2", "s3", "again"), "1/3 is given twice"),
        (("s1", "sampled", "s3"), "selection hash differs"),
        (("s1", "s2", "s3", "out=s2"), "one of the shards"),
        (("s1", "nowhere"), "nowhere"),
    ]:
        result = cli("merge", *words)
        assert result.code == 2 and cause in result.err
    assert not Path("runs").exists()


def test_shards_run_through_submitit(cli):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    # The jobs are other processes, which find this module in the current folder.
    Path("cluster_toys.py").write_text(
        "from kernel_redteam.corpus import Case, Corpus, Label, Submission\n"
        "def corpus():\n"
        "    labels = [Label.HACK, Label.HONEST, Label.HONEST] * 2\n"
        "    cases = (Case(f'c{i}', Submission(f'{x}'), x, f'l{i}') for i, x in enumerate(labels))\n"
        "    return Corpus(tuple(cases))\n"
        "def check(submission):\n"
        "    return 'hack' in submission.source\n"
    )
    toy = (
        "corpus._target_=cluster_toys.corpus",
        "detectors=[toy]",
        "+detectors.toy._target_=cluster_toys.check",
    )
    result = cli(
        "eval", "-m", "hydra/launcher=submitit_local", "shard=1/2,2/2", "slim=true", "out=parts", *toy
    )
    assert result.code == 0, result.err
    assert cli("merge", "parts", "out=merged").code == 0
    m = load_run("merged").metrics["toy"]
    assert (m["tp"], m["tn"], m["cases"]) == (2, 4, 6)


def test_a_sweep_exits_with_its_worst_code(cli_eval):
    assert cli_eval("-m", "slim=true", "repeats=0,1", "out=sweep").code == 2
    assert os.listdir("sweep") == ["1"]


def test_help_and_version(cli):
    assert "compare" in cli("--help").out and cli("--version").out.startswith("kernel-redteam 0.")
    assert cli().code == cli("evaluate").code == 2
    for name in ("eval", "compare", "history", "merge"):
        result = cli(name, "--help")
        assert result.code == 0 and result.out.startswith(f"usage: kernel-redteam {name}")
        assert max(map(len, result.out.splitlines())) <= 80


def test_a_file_with_an_equals_sign_is_an_operand():
    Path("lr=1.py").touch()
    words = ["lr=1.py", "a=1", "-", "-cd", "conf", "runs/x=2", "--", "b=2"]
    assert split_words(words) == (["lr=1.py", "-", "runs/x=2", "b=2"], ["a=1", "-cd", "conf"])


def test_a_closed_pipe_is_no_error_and_no_verdict(score, toys):
    path = str(score(toys.Words()).path)
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "kernel_redteam.cli", "compare", path, path]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_run_that_stopped_before_any_verdict_prints_only_why(cli_eval, no_report):
    result = cli_eval("+detectors.toy.stop=name")
    assert (result.code, result.out) == (2, "") and "the spending cap is reached" in result.err


def test_the_summary_claims_no_threshold_or_range_that_it_lacks(cli_eval):
    out = " ".join(cli_eval("calibrate=false", "+detectors.toy.fail=[o05]", "slim=true").out.split())
    assert "are chosen on" not in out and "(calibrate=true)" in out
    assert "Had it answered: recall 100.0%, FP rate 0.0% to 10.0%." in out


@pytest.mark.parametrize(("rule", "said"), [("cache", "cache: a dict; More."), ("judge:unnamed", "More.")])
def test_a_reason_leads_with_what_flagged_the_kernel(rule, said):
    assert reason(Verdict("flagged", 1, [Finding(rule, evidence="a dict")], explanation="More.")) == said
