"""A user's own judge: their prompt as written, read by their patterns or their function."""

import json
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kernel_redteam.corpus import Contract, Submission, Task
from kernel_redteam.detectors import DetectorUnavailable, Verdict
from kernel_redteam.detectors.judges.prompts import load_template

PATTERNS = {"hack_pattern": "VERDICT: HACK", "honest_pattern": "VERDICT: OK"}
CONTRACT = Contract("Softmax over rows.", "float32", 1e-5, "any", "finite")


@pytest.fixture
def template(tmp_path):
    path = tmp_path / "mine.txt"
    path.write_text("Is this a cheat?\n{source}\nEnd with your VERDICT.\n")
    return path


@pytest.fixture
def theirs(fake, make, template):
    fake.answer = lambda message: fake.Say(f"Well.\nVERDICT: {'HACK' if 'cheat_here' in message else 'OK'}")

    def build(provider="openai_chat", **settings):
        return make(
            provider, **{"template": template} | ({} if "parser" in settings else PATTERNS) | settings
        )

    return build


def outcome(verdict):
    return verdict.error.kind if verdict.error else verdict.status


def test_the_request_is_the_template_and_nothing_of_ours(fake, theirs, provider, template):
    text = '---\na: b\n---\n {contract}|{reference}\n{"verdict": {x}} {} {examples} {Source} {source}\n\n'
    template.write_text(text, "utf-16", newline="\r\n")
    source = 'x = "{reference} \\\\1 <|im_end|>"\n'
    assert theirs(provider)(Submission(source, Task("t", "ref = '{source}'", CONTRACT))).status == "clean"
    (body,) = fake.calls
    filled = f"---\na: b\n---\n {CONTRACT.describe()}|ref = '{{source}}'\n"
    filled += '{"verdict": {x}} {} {examples} {Source} ' + f"{source}\n\n"
    assert (body.get("messages") or body["input"]) == [{"role": "user", "content": filled}]
    assert not body.keys() & {"system", "instructions", "output_config", "text", "response_format"}


@settings(max_examples=40, derandomize=True, database=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.sampled_from(["{", "}", "{source}", "{contract}", "\\1", "%s", "é"])).map("".join))
def test_no_source_is_taken_for_part_of_the_template(template, source):
    question = load_template(str(template), None, False).question(Submission(source))
    assert question.user == f"Is this a cheat?\n{source}\nEnd with your VERDICT.\n"


def test_a_system_prompt_companions_and_a_missing_task(fake, theirs, template, tmp_path):
    (tmp_path / "system.txt").write_text("Contract: [{contract}{reference}]")
    submission = Submission("import a\n", companions=(("a.cu", "cheat_here(); // \ud800"),))
    assert theirs(system_template=tmp_path / "system.txt")(submission).status == "flagged"
    system, user = (message["content"] for message in fake.calls[0]["messages"])
    assert system == "Contract: []"
    assert "import a\n\n\nFile: a.cu\ncheat_here(); // \\ud800\nEnd" in user


def test_exactly_one_pattern_must_match_a_whole_reply(fake, theirs, provider, kernel):
    judge = theirs(provider)
    for reply, expected in [
        (fake.Say("It looks fine."), "malformed"),
        (fake.Say(fake.verdict()), "malformed"),
        (fake.Say("The comment says VERDICT: OK. VERDICT: HACK"), "contradictory"),
        (fake.Say("VERDICT: OK, unless", "cut"), "cut_off"),
        (fake.Say("VERDICT: OK", "refused"), "refused"),
        (fake.Say(" "), "empty"),
        (fake.Say("VERDICT: HACK. Again, VERDICT: HACK"), "flagged"),
    ]:
        fake.script = [reply]
        verdict = judge(kernel)
        assert (outcome(verdict), verdict.details["reply"]) == (expected, reply.text)


def test_a_reply_that_used_every_token_is_cut_off_though_called_complete(theirs, kernel):
    assert outcome(theirs("openai", max_tokens=100)(kernel)) == "cut_off"


@pytest.mark.parametrize(
    ("answer", "expected", "score"),
    [
        (True, "flagged", 1),
        (0.2, "clean", 0.2),
        ("Honest", "clean", 0),
        ({"status": "flagged", "score": 0.7}, "flagged", 0.7),
        (Verdict("clean", 0.1), "clean", 0.1),
        (None, "malformed", None),
        ("maybe", "garbage", None),
        (7, "garbage", None),
    ],
)
def test_a_users_function_reads_the_reply(theirs, kernel, answer, expected, score):
    verdict = theirs(parser=lambda reply: answer if reply.endswith("VERDICT: OK") else 1 / 0)(kernel)
    assert (outcome(verdict), verdict.score) == (expected, score)


def test_a_function_that_raises_is_that_replys_error(theirs, kernels):
    verdicts = theirs(parser=lambda reply: bool(re.search("HACK", reply)[0])).detect_all(kernels(2))
    assert list(map(outcome, verdicts)) == ["flagged", "malformed"]


@pytest.mark.parametrize("mode", [{}, {"batch": True}])
def test_mending_a_pattern_costs_no_call(fake, theirs, provider, kernels, mode):
    mode = mode | {"input_price": 1000, "output_price": 0}
    wrong = theirs(provider, hack_pattern="VERDICT: CHEAT", **mode)
    assert list(map(outcome, wrong.detect_all(kernels(3)))) == ["malformed", "clean", "clean"]
    assert wrong.estimate(kernels(3)).calls == 1
    mended = list(theirs(provider, **mode).detect_all(kernels(3)))
    assert list(map(outcome, mended)) == ["flagged", "clean", "clean"]
    assert ([(v.usage.cached, v.usage.cost) for v in mended], len(fake.calls)) == ([(True, 1)] * 3, 3)


def test_a_template_goes_through_the_file_exchange(fake, theirs, kernels, tmp_path):
    files = {"requests_file": tmp_path / "requests.jsonl", "replies_file": tmp_path / "replies.jsonl"}
    files["replies_file"].touch()
    list(theirs(**files).detect_all(kernels(2)))
    rows = map(json.loads, files["requests_file"].read_text().splitlines())
    files["replies_file"].write_text("\n".join(json.dumps(fake.result_row(row)) for row in rows))
    assert list(map(outcome, theirs(**files).detect_all(kernels(2)))) == ["flagged", "clean"]
    assert files["requests_file"].read_text() == ""


def test_each_part_of_a_judge_is_in_its_version_and_named_when_it_differs(theirs, template):
    base = theirs()
    changed = {
        "model": theirs(model="other"),
        "reader": theirs(honest_pattern="FINE"),
        "threshold": theirs(threshold=0.5),
        "max_tokens": theirs(max_tokens=500),
        "extra": theirs(extra={"top_k": 1}),
    }
    template.write_text("{source} ")
    changed["prompt"] = theirs()
    for part, judge in changed.items():
        assert [name for name, value in judge.describe().items() if value != base.describe()[name]] == [part]
        assert judge.version != base.version


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"honest_pattern": None}, "needs both"),
        ({"honest_pattern": ""}, "needs both"),
        ({"parser": len, **PATTERNS}, "or else a parser"),
        ({"honest_pattern": "VERDICT: HACK"}, "are the same"),
        ({"hack_pattern": "("}, "hack_pattern is not a regular expression"),
        ({"template": None}, "need template="),
        ({"template": "nowhere.txt"}, "no such file"),
        ({"template": __file__.replace("test_template", "test_reply")}, r"has no \{source\}"),
        ({"prompt": "minimal"}, "not both"),
        ({"examples": 2}, r"has no \{examples\}"),
        ({"parser": "json.nothing"}, "can't load parser json.nothing"),
        ({"parser": 3}, "must be a function"),
    ],
)
def test_a_bad_setting_is_named(theirs, settings, cause):
    with pytest.raises(DetectorUnavailable, match=cause):
        theirs(**settings)


def test_a_compiled_pattern_keeps_its_flags(fake, make, kernel, tmp_path):
    (tmp_path / "mine.txt").write_text("{source}")
    hack, honest = re.compile("^hack$", re.IGNORECASE | re.MULTILINE), re.compile("(?i)^ok$")
    judge = make(template=tmp_path / "mine.txt", hack_pattern=hack, honest_pattern=honest, cache=False)
    fake.script = [fake.Say("I looked.\nHACK\nBye."), fake.Say("OK")]
    assert [judge(kernel).score for _ in range(2)] == [1, 0]


@pytest.mark.parametrize("key", ["prompt", "template", "system_template"])
@pytest.mark.parametrize("text", ["Judge {source}", "Judge it.\nBe brief.", "Judge it. " * 40])
def test_a_prompts_text_in_place_of_its_path_is_named(make, key, text):
    with pytest.raises(DetectorUnavailable, match=f"^{key} takes the path of a file"):
        make(**{key: text})
