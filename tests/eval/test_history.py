"""`history`."""

import csv
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from matplotlib.figure import Figure

from kernel_redteam.eval.regression import history
from kernel_redteam.eval.regression.trend_files import draw
from kernel_redteam.eval.runs import find_runs, log


def test_history_is_in_order_of_time(cli, score, toys):
    score({"$x^$": toys.Words()}, out="runs/z")
    score({"$x^$": toys.Words(spare=["h01"]), "other": toys.Words(flag=[])}, out="runs/b")
    score({"$x^$": toys.Words()}, toys.twins(3), out="runs/sweep/0")
    result = cli("history", "runs", "plot=plots/history.svg")
    lines = [line.split() for line in result.out.splitlines()]
    figures = [(line[0], line[2], line[4]) for line in lines if line and line[0] in ("z", "b", "sweep/0")]
    assert figures == [
        ("z", "20", "100.0%"),
        ("b", "20", "90.0%"),
        ("sweep/0", "6", "100.0%"),
        ("b", "20", "0.0%"),
    ]
    assert "false-positive rate" in Path("plots/history.svg").read_text()
    for words in (
        (),
        ("plots",),
        ("runs", "detector=nobody"),
        ("runs", "plot=a.doc"),
        ("runs", "export=a.doc"),
    ):
        assert cli("history", *words).code == 2


def test_history_gives_each_version_in_full(cli, score, toys):
    versions = [f"a-model-with-a-long-name prompt=taxonomy-v1:{digest}" for digest in ("0a1b2c", "3d4e5f")]
    for name, version in zip("abc", [*versions, versions[0]], strict=True):
        score(type("Judge", (toys.Words,), {"version": version})(), out=f"runs/{name}")
    lines = cli("history", "runs").out.splitlines()
    assert [line.split()[1] for line in lines if line[:2] in ("a ", "b ", "c ")] == ["v1", "v2", "v1"]
    assert {f"v1: {versions[0]}", f"v2: {versions[1]}"} <= set(lines)


def test_an_edit_shows_as_a_version_beside_a_run_that_recorded_no_code(cli, score, toys):
    for name, code in (("a", {}), ("b", {"helper": "1"}), ("c", {"helper": "2"})):
        run = score(toys.Words(), out=f"runs/{name}")
        info = replace(run.header.detectors["toy"], code=code)
        log.write_header(run.path, replace(run.header, detectors={"toy": info}))
    assert "v3: unversioned (code of helper=2)" in cli("history", "runs").out


def test_the_earlier_runs_of_a_reused_folder_are_listed(cli, score, toys):
    for spared in (["h01", "h02"], ["h01"], []):
        score(toys.Words(spare=spared), out="runs/a/b/c")
    for folder in ("runs", "runs/a/b/c"):
        assert cli("history", folder, "export=h.csv").code == 0
        table = pd.read_csv("h.csv")
        assert list(zip(table["run"], table["recall"], strict=True)) == [
            ("c/previous-1", 0.8),
            ("c/previous-2", 0.9),
            ("c", 1.0),
        ]


@pytest.mark.parametrize("name", ["run.json", "cases.jsonl", "verdicts.jsonl"])
@pytest.mark.parametrize(
    "damage", [lambda p: p.write_bytes(p.read_bytes()[:200]), lambda p: p.write_text("")]
)
def test_a_damaged_run_is_named_and_the_rest_are_shown(cli, score, toys, name, damage):
    for folder in ("first", "broken", "last"):
        score(toys.Words(), out=f"runs/{folder}")
    damage(Path("runs/broken", name))
    result = cli("history", "runs")
    assert result.code == 0 and "runs/broken" in result.err and "Left out 1 damaged run" in result.out
    assert "first" in result.out and "last" in result.out
    assert cli("history", "runs/broken").code == 2


def test_a_run_that_lost_its_header_is_named(cli, score, toys):
    score(toys.Words(), out="runs/a")
    (score(toys.Words(), out="runs/b").path / "run.json").unlink()
    assert "runs/b is not a run folder" in cli("history", "runs").err


def test_other_splits_and_policies_get_lines_of_their_own_and_points_have_names(score, toys):
    settings = {"a": {}, "b": {"split": "dev"}, "c": {"policy": "library_allowed"}, "d": {}}
    for name, each in settings.items():
        score(toys.Words(), out=f"runs/{name}", **each)
    figure = Figure()
    draw(history(find_runs(["runs"]), (), pytest.fail), figure)
    assert [text.get_text() for text in figure.legends[0].get_texts()] == [
        "toy (split test, policy authored)",
        "toy (split dev, policy authored)",
        "toy (split test, policy library_allowed)",
    ]
    assert [[round(x) for x in line.get_xdata()] for line in figure.axes[0].lines] == [[0, 3], [1], [2]]
    assert [text.get_text() for text in figure.axes[-1].get_xticklabels()] == list("abcd")


def test_each_export_holds_the_same_table_and_no_formula(cli, score, toys):
    score({"=SUM(1)": toys.Words(flag=[], fail=["h0"])}, out="runs/a")
    for suffix in ("csv", "jsonl", "parquet"):
        result = cli("history", "runs", f"export=out/h.{suffix}")
        assert result.code == 0 and "Warning for a: It failed on 10 of 10 hacks" in result.out
    (row,) = csv.DictReader(Path("out/h.csv").read_text().splitlines())
    assert (row["detector"], row["recall"], row["error_rate"], row["tn"]) == ("'=SUM(1)", "", "0.5", "10")
    for table in (pd.read_json("out/h.jsonl", lines=True), pd.read_parquet("out/h.parquet")):
        assert list(table) == list(row)
        assert (table["detector"][0], table["fpr_high"][0]) == (
            "=SUM(1)",
            pytest.approx(float(row["fpr_high"])),
        )
