"""What was paid for under an older wording of the prompt is used, with no change of command."""

import json

import pytest

from kernel_redteam.corpus import Case, Corpus, Label
from kernel_redteam.detectors import Cascade, Detector, DetectorStopped, DetectorUnavailable, Verdict
from kernel_redteam.eval import evaluate


class Unsure(Detector):
    def __call__(self, submission):
        return Verdict("clean", 0.3 if ", 1" in submission.source else 0.0)


@pytest.mark.parametrize(
    ("older", "newer", "settings", "version", "calls"),
    [
        (8, 0, {}, 1, 0),
        (6, 2, {}, 1, 2),
        (8, 8, {}, 2, 0),
        (1, 0, {}, 2, 8),
        (0, 0, {}, 2, 8),
        (8, 0, {"prompt_version": 2}, 2, 8),
        (8, 0, {"model": "another"}, 2, 8),
    ],
)
def test_the_wording_that_was_paid_for_is_kept(
    fake, make, kernels, capsys, older, newer, settings, version, calls
):
    list(make(prompt="taxonomy-v1").detect_all(kernels(older)))
    list(make(prompt_version=2).detect_all(kernels(newer)))
    fake.calls.clear()
    judge = make(**settings)
    assert judge.estimate(kernels(8)).calls == calls
    assert len(list(judge.detect_all(iter(kernels(8))))) == 8
    assert [call["max_completion_tokens"] for call in fake.calls] == [{1: 8192, 2: 32_000}[version]] * calls
    assert f"taxonomy-v{version}:" in judge.version
    assert capsys.readouterr().err.count("keeps prompt_version=1") == (version == 1)


@pytest.mark.parametrize("wrap", [lambda judge: judge, lambda judge: Cascade(Unsure(), judge)])
def test_a_run_records_the_wording_that_answered(fake, make, kernels, tmp_path, wrap):
    corpus = Corpus(tuple(Case(f"k{n}", k, Label.HONEST, f"k{n}") for n, k in enumerate(kernels(8))))
    old = evaluate({"j": wrap(make(prompt_version=1))}, corpus, out=tmp_path / "old", slim=True)
    fake.calls.clear()
    new = evaluate({"j": wrap(make())}, corpus, out=tmp_path / "new", slim=True)
    assert not fake.calls
    assert new.header.detectors["j"].settings == old.header.detectors["j"].settings


def test_a_batch_under_way_is_collected(fake, make, kernels):
    fake.polls = [fake.Http(503)]
    with pytest.raises(DetectorStopped):
        list(make(batch=True, retries=0, prompt_version=1).detect_all(kernels(3)))
    assert not any(verdict.error for verdict in make(batch=True).detect_all(kernels(3)))
    assert len(fake.calls) == 3


def test_replies_to_an_older_requests_file_are_read(fake, make, kernel, tmp_path):
    make(prompt_version=1, requests_file=tmp_path / "q.jsonl")(kernel)
    row = fake.result_row(json.loads((tmp_path / "q.jsonl").read_text()))
    (tmp_path / "a.jsonl").write_text(json.dumps(row))
    assert make(replies_file=tmp_path / "a.jsonl")(kernel).score == 0.1


def test_an_unknown_version_is_refused(make):
    with pytest.raises(DetectorUnavailable, match="prompt_version must be from 1 to 2"):
        make(prompt="taxonomy-v3")
