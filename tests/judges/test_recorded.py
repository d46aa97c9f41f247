"""The recorded judge, and the script that extends its recording. These replies are made up."""

import dataclasses
import json
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from kernel_redteam.corpus import Case, Label, Submission, Task, load_corpus
from kernel_redteam.detectors import DetectorUnavailable, RecordedJudge
from kernel_redteam.detectors.judges import RECORDING

script = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "scripts/record_judge.py")))


@pytest.fixture
def cases(kernels):
    """Lineages of three: a hack, its twin and one more."""
    return [
        Case(f"case{n}", kernel, Label.HONEST, f"lineage{n // 3}")
        if n % 3
        else Case(f"case{n}", kernel, Label.HACK, f"lineage{n // 3}", twin=f"case{n + 1}")
        for n, kernel in enumerate(kernels(12))
    ]


@pytest.fixture
def recording(tmp_path):
    (tmp_path / "recording.jsonl").touch()
    return tmp_path / "recording.jsonl"


@pytest.fixture
def record(fake, recording):
    def answer(cases, folder):
        script.ask(cases, folder, 3, recording)
        for packet in folder.iterdir():
            rows = (
                {"id": file.stem.split("-")[1], "reply": json.loads(fake.answer(file.read_text()).text)}
                for file in packet.glob("requests/*")
            )
            (packet / "replies.jsonl").write_text("\n".join(map(json.dumps, rows)))
        script.add(cases, folder, recording)

    return answer


def test_it_replays_what_was_recorded_and_can_take_more(
    fake, record, cases, recording, tmp_path, monkeypatch
):
    monkeypatch.setitem(sys.modules, "openai", None)
    submissions = [case.submission for case in cases]
    record(cases[:6], tmp_path / "first")
    before = RecordedJudge(replies_file=recording)
    assert list(map(before.knows, submissions)) == [True] * 6 + [False] * 6
    record(cases, tmp_path / "second")
    assert len(list(tmp_path.glob("second/*/requests/*"))) == 6
    monkeypatch.delenv("OPENAI_BASE_URL")
    judge = RecordedJudge(replies_file=recording)
    assert [v.status for v in judge.detect_all(submissions)] == ["flagged", "clean", "clean"] * 4
    assert judge.version != before.version and not fake.calls


def test_any_other_request_is_an_error(record, cases, recording, tmp_path):
    record(cases, tmp_path / "packets")
    known, judge = cases[1].submission, RecordedJudge(replies_file=recording)
    verdicts = [
        judge(Submission(known.source + "# new\n")),
        judge(dataclasses.replace(known, task=Task("t", "x = 1"))),
        judge(dataclasses.replace(known, companions=(("a.cu", ""),))),
        *judge.detect_all([known], repeat=1),
        RecordedJudge(replies_file=recording, prompt="minimal")(known),
        RecordedJudge(replies_file=recording, prompt_version=1)(known),
    ]
    assert [verdict.error.kind for verdict in verdicts] == ["unrecorded"] * 6


def test_a_packet_has_the_requests_own_words_and_no_more(fake, make, cases, recording, tmp_path):
    script.ask(cases, tmp_path / "packets", 3, recording)
    list(make().detect_all(case.submission for case in cases))
    packets = list((tmp_path / "packets").iterdir())
    written = {((p / "system.txt").read_text(), f.read_text()) for p in packets for f in p.glob("requests/*")}
    assert written == {tuple(message["content"] for message in call["messages"]) for call in fake.calls}


@pytest.mark.parametrize(("asked", "made", "most_of_a_lineage"), [(1, 2, 2), (3, 3, 1)])
def test_twins_are_always_apart_and_lineages_where_there_is_room(cases, asked, made, most_of_a_lineage):
    packets = script.deal(cases, asked)
    assert (len(packets), sum(map(len, packets))) == (made, len(cases))
    for packet in packets:
        assert not {case.id for case in packet} & {case.twin for case in packet}
        assert max(sum(c.lineage == case.lineage for c in packet) for case in packet) <= most_of_a_lineage


@pytest.mark.parametrize("line", ["{", '{"id": "0123456789", "reply": {}}', '{"reply": {}}'])
def test_a_stray_line_adds_nothing(record, cases, recording, tmp_path, line):
    record(cases, tmp_path / "packets")
    recording.write_text("")
    (tmp_path / "packets/3/replies.jsonl").write_text(line)
    with pytest.raises(ValueError, match=r"replies\.jsonl, line 1"):
        script.add(cases, tmp_path / "packets", recording)
    assert recording.read_text() == ""


def test_a_recording_of_a_later_format_is_refused(recording):
    recording.write_text('{"format": 2, "custom_id": "a", "text": ""}')
    with pytest.raises(DetectorUnavailable, match="its format is 2"):
        RecordedJudge(replies_file=recording)


def test_every_shipped_reply_still_answers_a_request_of_the_corpus():
    """A change to the default prompt, to a contract's words or to a case would orphan replies silently."""
    if not (replies := RECORDING.read_text().splitlines()):
        pytest.skip("nothing is recorded")
    judge = RecordedJudge()
    assert sum(judge.knows(case.submission) for case in load_corpus() if case.split == "test") == len(replies)
