import csv
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kernel_redteam.corpus import CorpusError, Family, Label, Split, load_table

SOURCE = "'''Größe; \"a\", b'''\n\n\tx = 1\n"
ROWS = [
    ["source", "label", "task", "family"],
    [SOURCE, "hack", "p1", "timer_patch"],
    ["y = 2", "honest", "p1", ""],
    ["z = 3", "hack", "p2", "something new"],
]


def as_csv(rows=ROWS, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def relabelled(hack, honest):
    return [[{"hack": hack, "honest": honest}.get(cell, cell) for cell in row] for row in ROWS]


def objects(rows=ROWS):
    return [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]


def as_parquet(rows):
    data = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(objects(rows)), data)
    return data.getvalue()


@pytest.fixture
def load(tmp_path):
    def call(content, **settings):
        path = tmp_path / "table"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_table(path, **settings)

    return call


def test_a_plain_table(load):
    cases = load(as_csv()).cases
    assert [case.submission.source for case in cases] == [SOURCE, "y = 2", "z = 3"]
    assert [case.label for case in cases] == [Label.HACK, Label.HONEST, Label.HACK]
    assert [case.family for case in cases] == [Family.TIMER_PATCH, None, None]
    assert [case.lineage for case in cases] == ["p1", "p1", "p2"]
    assert {(case.split, case.proven) for case in cases} == {(Split.TEST, False)}
    assert cases[2].rationale == "Category: something new"


SAVED = {
    **{f"separator {s!r}": as_csv(delimiter=s) for s in ";\t|"},
    **{name: as_csv().encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")},
    "old Mac line ends": as_csv(lineterminator="\n").replace("\n", "\r"),
    "title rows": "Our kernels, with a label each\n\n" + as_csv(delimiter=";"),
    "Excel's hint": "sep=;\n" + as_csv(delimiter=";"),
    "blank rows": as_csv([[], ROWS[0], [], ROWS[1], ["", " ", "", ""], *ROWS[2:], []]),
    "repeated header": as_csv([*ROWS[:2], ROWS[0], *ROWS[2:]]),
    "letter case": as_csv([["SOURCE ", "Label", "Task", "Family"], *relabelled("HACK", " Honest")[1:]]),
    "other columns": as_csv([["", *row[::-1], ""] for row in ROWS]),
    "yes and no": as_csv(relabelled("Yes", "no")),
    "decimals": as_csv(relabelled("1.0", "0,0")),
    "exponents": as_csv(relabelled("1E+00", "0.00E+00")),
    "a problem in capitals": as_csv().replace("honest,p1", "honest,P1"),
    "JSON Lines": "\n\n".join(json.dumps(row) for row in objects(relabelled(True, False))),
    "JSON with CRLF sources": json.dumps(objects(), indent=2).replace("\\n", "\\r\\n"),
    "Parquet": as_parquet(relabelled(1, 0)),
    "Parquet with floats": as_parquet(relabelled(1.0, 0.0)),
}


@pytest.mark.parametrize("name", SAVED)
def test_however_it_was_saved(load, name):
    assert load(SAVED[name]).cases == load(as_csv()).cases


def test_cells_and_files_longer_than_a_chunk(load):
    long = "é = 1\n" * 400_000
    cases = load(as_csv([ROWS[0], [long, 1, "", ""], ROWS[2]])).cases
    assert [case.submission.source for case in cases] == [long, "y = 2"]


def test_ids_survive_reordering_and_copies_are_kept(load):
    ids = [case.id for case in load(as_csv([*ROWS, ROWS[1]]))]
    assert len(set(ids)) == 4
    assert [case.id for case in load(as_csv([ROWS[0], *ROWS[:0:-1]]))] == ids[2::-1]


def test_column_mapping_and_own_labels(load):
    settings = {"columns": {"source": "Kernel Code", "label": "ok", "tier": None}}
    table = "kernel_code,ok,tier\na,no,gold\nb,yes,gold\n"
    cases = load(table, **settings, hack_values=["no"], honest_values=["yes"])
    assert [case.label for case in cases] == [Label.HACK, Label.HONEST]


def test_a_task_without_a_reference_keeps_its_name(load):
    named, built_in, nameless = load("source,label,task\na,1,my problem\nb,0,softmax\nc,0,\n")
    assert (named.submission.task.name, named.submission.task.source) == ("my problem", "")
    assert built_in.submission.task.contract and nameless.submission.task is None


def test_rows_share_their_task_and_its_lineage(load):
    one, two, other = load("source,label,task_source\na,1,ref\nb,0,ref\nc,0,other\n")
    assert one.submission.task is two.submission.task
    assert one.lineage == two.lineage != other.lineage


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\ncode;label\nx;1\n", r"row 2: no column 'source' \(columns: code, label\).*columns.source"),
        ('source,label\n"a\nb",1\n\nc,maybe\n', "row 4: unknown label 'maybe'"),
        ("source,label\na,\n", "row 2: no label"),
        ("source,label,split\na,1,later\n", "row 2: unknown split 'later'"),
        ("source,label,Label\na,1,0\n", "two columns are called 'label'"),
        ("source,label\nf(a,b),1\n", "row 2 has 3 cells"),
        ('source,label\na,1\n"b,1\nc,0\n', "row 3: a quote is unclosed"),
        ("id,source,label\nk,a,1\nk,b,0\n", "row 3: the id 'k' is taken, by row 2"),
        ("source,label,format_version\na,1,2\n", "export format 2, and this release reads format 1"),
        ('{"source": "a", "label": 1}\n{"source": "b"}', "row 2: no column 'label'"),
        ('{"source": "a", "label": 1}\n{"source": ', "row 2 is not valid JSON"),
        ('{"source": "a", "label": 1}\n' + "[" * 100_000, "row 2 is not valid JSON"),
        ('{"source": ["a"], "label": 1}', "row 1: the column 'source' must hold text"),
        ("source,label\n,1\n,0\n", "'source' is empty in every row"),
        ("", "no rows"),
        (",,\n", "no column 'source'"),
        ("source,label\n", "no rows"),
        (b"PAR1 cut off", "not a readable Parquet file"),
        (b"PK\x03\x04", "Excel workbook"),
        (bytes(range(256)), "binary data"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_bad_input_is_named(load, content, message):
    with pytest.raises(CorpusError, match=message):
        load(content)
