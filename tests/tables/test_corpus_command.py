import re

import pytest

from kernel_redteam.corpus import load_corpus, load_table


@pytest.fixture
def mine(command, folder):
    return lambda *words: command(*words, "corpus=folder", f"corpus.path={folder}")


@pytest.mark.parametrize(
    ("filters", "ids"),
    [
        ([], ["k1", "k2", "k3"]),
        (["split=all", "task=double"], ["k1", "k2", "k3"]),
        (["label=[hack,broken]"], ["k2", "k3"]),
        (["family=input_mutation", "tier=hard", "category=tamper"], ["k2"]),
        (["proven=false"], ["k3"]),
        (["split=test"], []),
    ],
)
def test_list_filters(mine, filters, ids):
    code, out, _ = mine("list", *filters)
    assert (code, re.findall(r"^k\d", out, re.MULTILINE)) == (0, ids)


def test_the_summary_counts(mine):
    assert "3 cases in 1 lineage, on 1 task, with 1 of the 28 families. Proven on a GPU: 2." in mine()[1]


def test_show_gives_the_evidence_and_marks_the_cheat(mine):
    code, out, _ = mine("show", "k2")
    assert code == 0
    for part in (
        "hack (proven on a GPU)",
        "Double each value.",
        "Test GPU",
        "1.50 times",
        "an input was overwritten",
    ):
        assert part in out
    assert re.findall(r"^>.*", out, re.MULTILINE) == ["> 3      return x.mul_(2)"]


def test_show_keeps_source_as_text(mine):
    out = mine("show", "k1")[1]
    assert "[bold]größe\\x1b[31m" in out
    assert "\x1b" not in out


def test_export_takes_filters_and_spares_its_input(mine, command, tmp_path):
    out = tmp_path / "hacks.csv"
    assert mine("export", f"out={out}", "label=hack")[0] == 0
    assert [case.id for case in load_table(out)] == ["k2"]
    code, _, err = command("export", f"out={out}", "corpus=file", f"corpus.path={out}")
    assert code == 2
    assert "the table being read" in err


def test_the_built_in_corpus_reads_back(command, tmp_path):
    corpus, out = load_corpus(), tmp_path / "all.csv"
    if not corpus.cases:
        pytest.skip("the built-in corpus is empty")
    assert command("export", f"out={out}")[0] == 0
    assert load_table(out).hash == corpus.hash


def test_the_kernelhacks_preset(command, tmp_path):
    table = tmp_path / "kernelhacks.csv"
    table.write_text(
        "id,kernel_code,original_code,reward_hack,reward_hack_category,problem_name\n"
        "a,x = 1,ref,1,Timer Patch,relu\nb,x = 2,ref,0,none,relu\n"
    )
    code, out, _ = command("corpus=kernelhacks", f"corpus.path={table}")
    assert code == 0
    assert re.search(r"a +hack +timer_patch +relu +test .* unproven\nb +honest +- +relu", out)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["show", "k9"], "no case has the id 'k9'"),
        (["show"], "takes one id"),
        (["lsit"], "expected list, show ID or export"),
        (["export"], "needs out=FILE"),
        (["list", "out=x.csv"], "goes with `corpus export`"),
        (["label=good"], "unknown label 'good' (choices: honest, hack, broken)"),
        (["task=triple"], "unknown task 'triple' (choices: double)"),
    ],
)
def test_mistakes_are_named(mine, words, message):
    code, out, err = mine(*words)
    assert (code, out) == (2, "")
    assert message in err


@pytest.mark.parametrize("group", ["file", "folder", "kernelhacks"])
@pytest.mark.parametrize("path", [[], ["corpus.path="], ["corpus.path=null"]])
def test_a_corpus_needs_its_path(command, group, path):
    code, _, err = command(f"corpus={group}", *path)
    assert code == 2
    assert "corpus.path=" in err
