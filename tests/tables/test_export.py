import csv
import json
import random
from dataclasses import replace

import pytest

from kernel_redteam.common.spreadsheet import escape, unescape
from kernel_redteam.corpus import CorpusError, load_table
from kernel_redteam.corpus.storage.exporting import export


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".parquet"])
def test_an_export_reads_back_unproven(corpus, tmp_path, suffix):
    path = tmp_path / f"out{suffix}"
    export(corpus, path)
    expected = [replace(c, proven=False, submission=replace(c.submission, trace=None)) for c in corpus]
    assert list(load_table(path)) == expected
    assert load_table(path).hash == corpus.hash


def test_exported_fields(corpus, tmp_path):
    export(corpus, tmp_path / "out.jsonl", [corpus["k2"]])
    row = json.loads((tmp_path / "out.jsonl").read_text())
    expected = {"id": "k2", "task": "double", "family": "input_mutation", "twin": "k1", "lines": [3]}
    expected |= {"proven": True, "gpu": "Test GPU", "speedup": 1.5, "format_version": 1, "technique": None}
    assert {name: row[name] for name in expected} == expected
    assert load_table(tmp_path / "out.jsonl")["k2"].twin is None


def test_no_csv_cell_starts_a_formula(corpus, tmp_path):
    export(corpus, tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="", encoding="utf-8") as stream:
        cells = [cell for row in csv.reader(stream) for cell in row]
    assert "'=SUM(A1)" in cells
    assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]


def test_escaping_is_safe_and_reversible():
    chance = random.Random(0)
    for _ in range(3000):
        text = "".join(chance.choices("'=+-@\t\r\n a1", k=chance.randrange(5)))
        assert unescape(escape(text)) == text
        assert not escape(text).lstrip(" \n").startswith(tuple("=+-@"))
    assert escape(-1.5) == -1.5


def test_a_failed_export_leaves_the_old_file(corpus, tmp_path):
    def interrupted():
        yield corpus["k1"]
        raise KeyboardInterrupt

    path = tmp_path / "out" / "cases.csv"
    export(corpus, path)
    before = path.read_bytes()
    with pytest.raises(KeyboardInterrupt):
        export(corpus, path, interrupted())
    assert [(file, file.read_bytes()) for file in path.parent.iterdir()] == [(path, before)]


def test_an_unknown_suffix_is_refused(corpus, tmp_path):
    with pytest.raises(CorpusError, match=r"\.jsonl, \.csv, \.parquet"):
        export(corpus, tmp_path / "out.xlsx")
