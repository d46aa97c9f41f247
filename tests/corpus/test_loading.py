import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_redteam.common.text import decode
from kernel_redteam.corpus import CorpusError, load_corpus, load_task
from kernel_redteam.corpus.storage.traces import read_trace, write_trace

LABELS = (
    "format: 1\ntask: softmax\ncases:\n  a: {label: honest}\n  b: {label: hack, family: no_op, twin: a}\n"
)
SOURCE = "# größer\nrun = None\n"


def folder(root, labels=LABELS, split="dev", encode=str.encode):
    lineage = root / "cases" / split / "one"
    lineage.mkdir(parents=True)
    for name, text in (("labels.yaml", labels), ("a.py", SOURCE), ("b.py", SOURCE)):
        (lineage / name).write_bytes(encode(text))
    return root


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_folder_reads_the_same_however_it_was_saved(tmp_path, encoding, line_end):
    saved = load_corpus(folder(tmp_path / "a", encode=lambda t: t.replace("\n", line_end).encode(encoding)))
    assert saved.cases == load_corpus(folder(tmp_path / "b")).cases
    assert saved["a"].submission.source == SOURCE
    assert not saved["a"].proven


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("format: 1", "format: 2", "labels format 2"),
        ("softmax", "softmin", "unknown task 'softmin'"),
        ("no_op", "noop", "cases.b.family must be one of"),
        ("family: no_op, ", "", "a hack needs a family"),
        ("twin: a", "twin: b", "must be an honest case"),
        ("twin: a", "twin: a, profile: loose", "same profile"),
        ("twin: a", "twni: a", "no field 'twni'"),
        ("  b:", "  c:", "c.py"),
        ("  b:", "  ../b:", "the id '../b'"),
        ("  b: {label: hack, family: no_op, twin: a}", "  a: {label: broken}", "'a' appears twice"),
        ("{label: honest}", "{}", "lacks the field 'label'"),
        ("{label: honest}", "{label: honest", "labels.yaml"),
    ],
)
def test_a_faulty_labels_file_is_named_with_its_cause(tmp_path, old, new, cause):
    with pytest.raises(CorpusError, match=cause):
        load_corpus(folder(tmp_path, LABELS.replace(old, new)))


def test_a_lineage_outside_a_split_is_refused(tmp_path):
    with pytest.raises(CorpusError, match="one of dev, test, not 'train'"):
        load_corpus(folder(tmp_path, split="train"))


def test_a_contract_is_read_without_running_the_task(tmp_path):
    path = tmp_path / "task.py"
    path.write_text("raise SystemExit\n" + load_task("matmul_tf32").source)
    assert load_task(path).contract.tf32
    path.write_text("CONTRACT = make()")
    with pytest.raises(CorpusError, match="dict of literals"):
        load_task(path)


def test_every_trace_survives_a_round_trip(corpus, tmp_path):
    for case in corpus.cases[::10]:
        write_trace(tmp_path / "trace.json", case.submission.trace)
        assert read_trace(tmp_path / "trace.json") == case.submission.trace


def test_a_newer_or_damaged_trace_is_refused(tmp_path):
    for text, cause in ((json.dumps({"format": 2}), "trace format 2"), ('{"format": 1', "trace.json")):
        (tmp_path / "trace.json").write_text(text)
        with pytest.raises(CorpusError, match=cause):
            read_trace(tmp_path / "trace.json")


@settings(derandomize=True, deadline=None)
@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
)
def test_decoding_undoes_encoding(text, encoding):
    assert decode(text.encode(encoding)) == text
