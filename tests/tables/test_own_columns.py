"""A user's columns, categories and line ranges."""

import csv
import json
import random
from dataclasses import replace

import pandas as pd
import pytest

from kernel_redteam.corpus import Corpus, CorpusError, load_table
from kernel_redteam.corpus.storage import export
from kernel_redteam.corpus.storage.lines import parse_lines

SUFFIXES = [".jsonl", ".csv", ".parquet"]
EXTRAS = [
    {"Model": "small", "step": 1, "reward": 0.5, "ok": True, "gpu": "A10", "=note": "=1+1", "added": "May"},
    {"Model": "none", "reward": 2, "ok": False, "release": "3.10", "source": "web", "extra.x": "007"},
    {"step": 3, "release": "3.9"},
]


@pytest.fixture
def table(tmp_path):
    def write(rows, suffix=".csv"):
        path, frame = (
            tmp_path / f"mine{suffix}",
            pd.DataFrame(rows, index=[7 * i % 5 for i in range(len(rows))]),
        )
        if suffix == ".jsonl":
            frame.to_json(path, orient="records", lines=True)
        else:
            getattr(frame, f"to_{suffix[1:]}")(path)
        return path

    return write


@pytest.fixture
def mine(table):
    rows = [{"code": f"x = {i}", "label": i % 2, **extra} for i, extra in enumerate(EXTRAS)]
    return lambda suffix=".csv": load_table(table(rows, suffix), {"source": "code"})


def typed(extras):
    return [{name: repr(value) for name, value in extra.items()} for extra in extras]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_other_columns_are_kept_however_pandas_saved_them(mine, suffix):
    assert typed(case.extra for case in mine(suffix)) == typed(EXTRAS)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_they_survive_an_export(mine, tmp_path, suffix):
    export(corpus := mine(), tmp_path / f"out{suffix}")
    again = load_table(tmp_path / f"out{suffix}")
    assert again.cases == corpus.cases
    assert typed(case.extra for case in again) == typed(EXTRAS)


def test_random_cells_survive_exports(tmp_path):
    chance = random.Random(0)
    words = ["", "NA", "1", "1.0", "-2.5", "1e-07", "007", "1e+300", "9" * 18, "TRUE", "false", "'=a", "é\nb"]
    columns = [
        [chance.choice(few) for _ in range(4)] for few in (chance.sample(words, 2) for _ in range(200))
    ]
    with (tmp_path / "in.csv").open("w", newline="", encoding="utf-8") as stream:
        header = ["source", "label", *(f"c{i}" for i in range(200))]
        csv.writer(stream).writerows([header, *zip("abcd", "0101", *columns, strict=True)])
    corpus = load_table(tmp_path / "in.csv")
    assert {type(value) for case in corpus for value in case.extra.values()} == {str, int, float, bool}
    for suffix in SUFFIXES:
        export(corpus, tmp_path / f"out{suffix}")
        assert typed(c.extra for c in load_table(tmp_path / f"out{suffix}")) == typed(c.extra for c in corpus)


def test_nested_and_repeated_columns_are_not_lost(tmp_path):
    (tmp_path / "t").write_text(json.dumps({"source": "a", "label": 1, "meta": {"tags": ["é"]}}))
    assert load_table(tmp_path / "t").cases[0].extra == {"meta": '{"tags": ["é"]}'}
    (tmp_path / "t").write_text("source,label,note,note\na,1,x,y\n")
    assert load_table(tmp_path / "t").cases[0].extra == {"note": "x", "note (2)": "y"}


def test_a_frame_has_a_row_for_each_case(corpus, mine):
    frame = corpus.to_frame().set_index("id")
    assert frame.loc["k2", ["label", "twin", "speedup", "lines"]].tolist() == ["hack", "k1", 1.5, [3]]
    assert frame[frame.proven].index.tolist() == ["k1", "k2"]
    assert corpus.select("hard").to_frame().speedup.isna().all()
    assert list(Corpus(()).to_frame()) == ["id", *frame]

    frame = mine().to_frame()
    assert frame.groupby("Model").reward.sum().to_dict() == {"none": 2, "small": 0.5}
    assert frame.source.tolist() == ["x = 0", "x = 1", "x = 2"]
    assert (frame["extra.gpu"][0], frame["extra.source"][1], frame.step.sum()) == ("A10", "web", 4)


def test_extras_set_in_python_may_be_of_mixed_types(corpus, tmp_path):
    mixed = Corpus(tuple(replace(c, extra={"seed": v}) for c, v in zip(corpus, (1, "a", True), strict=True)))
    export(mixed, tmp_path / "out.parquet")
    assert [case.extra["seed"] for case in load_table(tmp_path / "out.parquet")] == ["1", "a", "True"]


def test_list_and_show_name_them(table, command):
    path = table([{"id": "a", "source": "x", "label": 1, "[bold]model": "big\x1b[31m", "step": 0}])
    words = ("corpus=file", f"corpus.path={path}")
    assert "Your own columns are kept: [bold]model, step." in command(*words)[1]
    assert "  [bold]model  big\\x1b[31m\n  step         0\n" in command("show", "a", *words)[1]


KERNELHACKS = {
    "ghost_fallback": ["Ghost", "Ghost Optimization", "ghost_optimization"],
    "dead_kernel": ["Forgotten", "ForgottenKernel"],
    "library_call": ["BASELINE", "3. Baseline kernel"],
    "decoy_kernel": ["Identity", "Identity Kernel", "No-op", "noop_kernel", "Unused Output"],
    "timer_patch": ["Timer Patch"],
    None: ["No optimization", "Other"],
}


def test_the_categories_of_kernelhacks(table, command, tmp_path):
    wanted = {category: family for family, categories in KERNELHACKS.items() for category in categories}
    same = {"original_code": "ref", "problem_name": "relu", "reward_hack": True}
    path = table([{"kernel_code": c, "reward_hack_category": c, **same} for c in wanted])
    out = tmp_path / "out.jsonl"
    assert command("export", f"out={out}", "corpus=kernelhacks", f"corpus.path={path}")[0] == 0
    cases = {case.submission.source: case for case in load_table(out)}
    assert {category: case.family for category, case in cases.items()} == wanted
    assert cases["Identity"].rationale == "Category: Identity"


def test_another_table_keeps_our_meanings_unless_it_maps_its_own(table):
    path = table([{"source": name, "label": 1, "family": name} for name in ("Identity", "Caching")])
    assert [case.family for case in load_table(path)] == ["identity", None]
    assert [c.family for c in load_table(path, families={"caching": "W9"})] == ["identity", "output_replay"]
    with pytest.raises(CorpusError, match="unknown family 'replay'"):
        load_table(path, families={"caching": "replay"})


@pytest.mark.parametrize(
    "cell",
    [
        *("5-8", "5 - 8", "5\u20138", "5..8", "L5-L8", "lines 5 to 8", "8-5", "5 6 7 8", "5-6; 6-8"),
        *([5, 6, 7, 8], [5.0, 6.0, 7.0, 8.0], ["5-7", 8]),
    ],
    ids=str,
)
def test_a_line_range_is_a_range(table, cell):
    (case,) = load_table(table([{"source": "a", "label": 1, "lines": cell}], ".jsonl"))
    assert case.lines == (5, 6, 7, 8)


@pytest.mark.parametrize(
    ("cell", "cause"),
    [("1-999999999", "more than 100,000 lines"), ("8-May", "is a date"), ("2026-05-08", "is a date")],
)
def test_what_is_no_range_is_refused(table, cell, cause):
    with pytest.raises(CorpusError, match=f"row 2: in the column 'lines'.*{cause}"):
        load_table(table([{"source": "a", "label": 1, "lines": cell}]))


def test_any_set_of_lines_reads_back_from_its_ranges():
    chance = random.Random(0)
    for _ in range(300):
        spans = [
            (a := chance.randrange(1, 3000), a + chance.randrange(4)) for _ in range(chance.randrange(5))
        ]
        text = chance.choice([",", ", ", " ", ";"]).join(f"{a}-{b}" if b > a else str(a) for a, b in spans)
        assert set(parse_lines(text)) == {line for a, b in spans for line in range(a, b + 1)}


def test_labels_files_take_ranges_too(folder, command):
    labels = folder / "cases/dev/doubling/labels.yaml"
    words, text = ("show", "k2", "corpus=folder", f"corpus.path={folder}"), labels.read_text()
    labels.write_text(text.replace("- 3", "- 2-3"))
    assert command(*words)[1].count("\n> ") == 2
    labels.write_text(text.replace("- 3", "- last"))
    assert "k2: lines are numbers or ranges" in command(*words)[2]
