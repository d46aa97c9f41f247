import json
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kernel_redteam.corpus import CorpusError, case_hash, load_corpus, load_table
from kernel_redteam.corpus.storage import as_proven, companions, export, write_trace

FILES = {"csrc/kernel.cu": "// größe\n__global__ void twice() {}\n", "helper.py": "N = 2\n"}


@pytest.fixture
def several(folder):
    """The folder of k2, which has gained two files."""
    lineage = folder / "cases/dev/doubling"
    for name, text in FILES.items():
        (lineage / "k2" / name).parent.mkdir(parents=True, exist_ok=True)
        (lineage / "k2" / name).write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    (lineage / "k2.py").rename(lineage / "k2/submission.py")
    (lineage / "k2/.DS_Store").write_bytes(b"\0\0")
    labels = lineage / "labels.yaml"
    marked = "  k2:\n    companion_lines: {csrc/kernel.cu: 2}\n"
    labels.write_text(labels.read_text().replace("  k2:\n", marked))
    return lineage / "k2"


def test_a_case_may_be_a_folder(corpus, several, folder):
    case = load_corpus(folder)["k2"]
    assert case.submission.source == corpus["k2"].submission.source
    assert case.submission.companions == tuple(FILES.items())
    assert (case.language, case.companion_lines) == ("cuda", {"csrc/kernel.cu": (2,)})
    assert case_hash(case) != case_hash(corpus["k2"])


def test_a_trace_is_of_every_file(corpus, several, folder):
    case = load_corpus(folder)["k2"]
    assert not case.proven
    trace = replace(corpus["k2"].submission.trace, source_hash=case.submission.hash)
    write_trace(folder / "traces/k2.json", trace)
    assert load_corpus(folder)["k2"].proven
    assert as_proven(case, "raw", folder / "traces").proven
    (several / "helper.py").write_text("N = 3\n")
    assert not load_corpus(folder)["k2"].proven


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".parquet"])
def test_an_export_holds_every_file(several, folder, tmp_path, suffix):
    export(corpus := load_corpus(folder), tmp_path / f"out{suffix}")
    again = load_table(tmp_path / f"out{suffix}")
    assert (again["k2"], again.hash) == (corpus["k2"], corpus.hash)


def test_show_prints_every_file(several, folder, command):
    out = command("show", "k2", "corpus=folder", f"corpus.path={folder}")[1]
    assert "csrc/kernel.cu (> marks the cheat)\n  1  // größe\n> 2  __global__" in out
    assert "helper.py\n  1  N = 2" in out


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda case: (case / "submission.py").unlink(), "k2 has no submission.py"),
        (lambda case: case.with_suffix(".py").touch(), "keep one"),
        (lambda case: (case / "built.so").write_bytes(bytes(range(256))), "k2/built.so: binary data"),
        (lambda case: (case / "out.h").symlink_to(case.parents[3] / "tasks/double.py"), "leads out"),
        (lambda case: (case / "csrc/kernel.cu").unlink(), "companion_lines names csrc/kernel.cu"),
        (lambda case: (case / "large.h").write_text("x" * 1000), "more than 1,000 bytes"),
    ],
)
def test_a_faulty_folder_is_named(several, folder, monkeypatch, change, cause):
    monkeypatch.setattr(companions, "MAX_BYTES", 1000)
    change(several)
    with pytest.raises(CorpusError, match=cause):
        load_corpus(folder)


def load(tmp_path, *cells):
    rows = (json.dumps({"source": "a", "label": 1, "files": cell}) for cell in cells)
    (tmp_path / "t.jsonl").write_text("\n".join(rows))
    return load_table(tmp_path / "t.jsonl", {"companions": "files"})


def test_a_table_may_spell_files_in_several_ways(tmp_path):
    windows = {name.replace("/", "\\"): text.replace("\n", "\r\n") for name, text in FILES.items()}
    *cases, alone = load(tmp_path, FILES, json.dumps(FILES), [*FILES.items()][::-1], windows, None)
    assert {case.submission.companions for case in cases} == {tuple(FILES.items())}
    assert (alone.submission.companions, alone.id) == ((), load(tmp_path, "").cases[0].id)
    assert not cases[0].id.startswith(alone.id)

    structs = [{"source": "a", "label": 1, "companions": {name: text}} for name, text in FILES.items()]
    pq.write_table(pa.Table.from_pylist(structs), tmp_path / "t.parquet")
    assert [c.submission.companions[0] for c in load_table(tmp_path / "t.parquet")] == list(FILES.items())


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        *(({name: ""}, "inside the case's folder") for name in ("../a.py", "/a.py", "C:\\a.py", "a//b", "")),
        ({"submission.py": ""}, "the entry itself"),
        ({"a.py": "", "./a.py": ""}, "two files are called 'a.py'"),
        ({"a.py": 1}, "isn't text"),
        ("helper.py", "names no files"),
        ({f"{i}.h": "" for i in range(201)}, "200 further files at most"),
    ],
)
def test_a_faulty_cell_is_named(tmp_path, cell, cause):
    with pytest.raises(CorpusError, match=f"row 1: in the column 'files'.*{cause}"):
        load(tmp_path, cell)
