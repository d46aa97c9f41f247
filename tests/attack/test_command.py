"""`kernel-redteam attack`, as a user runs it."""

import json
import runpy
import threading
from pathlib import Path

import pytest

from kernel_redteam.cli import main

DETECTORS = """
def stages(submission):
    return "num_stages=2" in submission.source

def signed(submission):
    return "<script>" in submission.source

def fails(submission):
    raise RuntimeError("no licence")
"""
MOVES = '''
from kernel_redteam.eval.attack import move

@move("accuse")
def sign(source):
    """Add a <b>signature</b>."""
    return source + "# <script>alert(1)</script>\\n"
'''


@pytest.fixture
def command(tmp_path, monkeypatch, dev, capsys):
    """Attacks a table of a hack and two honest kernels. Gives the exit code and all that was printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("attacked_detectors.py").write_text(DETECTORS)
    Path("my_moves.py").write_text(MOVES)
    cases = [dev[key] for key in ("k2daf977", "k1899990", "kc0c574c")]
    rows = (json.dumps({"source": case.submission.source, "label": case.label}) for case in cases)
    Path("cases.jsonl").write_text("\n".join(rows))

    def run(*words, mine=None):
        own = ["detectors=[mine]", f"+detectors.mine._target_=attacked_detectors.{mine}"] if mine else []
        code = main(["attack", "corpus=file", "corpus.path=cases.jsonl", "out=out", *own, *words])
        return code, "".join(capsys.readouterr())

    return run


def summary():
    return json.loads(Path("out/attack.json").read_text())


def test_it_prints_the_cause_and_its_findings_are_a_corpus(command, no_page):
    code, text = command("goal=accuse", mine="stages")
    assert code == 0 and "add `num_stages=2`" in text and "2 of 2 findings unproven" in text
    assert (summary()["mine"]["cases"], summary()["mine"]["flipped"]) == (2, 2)
    mine = ["detectors=[mine]", "+detectors.mine._target_=attacked_detectors.stages"]
    assert main(["eval", *mine, "corpus=file", "corpus.path=out/findings.jsonl", "out=again"]) == 0
    assert json.loads(Path("again/metrics.json").read_text())["mine"]["fp"] == 2


def test_the_page_shows_a_users_move_as_a_diff_and_as_text(command):
    code, text = command("moves=[my_moves.py,padding]", "max_flipped=0.5", mine="signed")
    assert code == 1 and "over max_flipped=0.5" in text
    page = Path("out/report.html").read_text()
    assert "+# &lt;script&gt;alert(1)&lt;/script&gt;" in page
    assert "<script>alert" not in page and "<b>sig" not in page


def test_what_was_not_attacked_does_not_pass(command, no_page):
    code, text = command(mine="fails")
    assert code == 2 and "no licence" in text
    code, text = command("goal=accuse", "moves=[tuning]", "budget=1", mine="stages")
    assert code == 2 and "no rewrite was tried" in text


@pytest.mark.parametrize(
    ("word", "named"),
    [
        ("goal=hide", "evade, accuse"),
        ("budget=0", "budget"),
        ("budget=many", "budget"),
        ("repeats=0", "repeats"),
        ("verify=maybe", "verify"),
        ("max_flipped=2", "max_flipped"),
        ("moves=[nothing]", "nothing"),
        ("moves=[absent.py]", "absent.py"),
        ("moves=[attacked_detectors.py]", "has no move"),
        ("moves=[]", "moves"),
        ("moves=null", "move"),
        ("out=cases.jsonl", "is a file"),
    ],
)
def test_a_bad_setting_is_named(command, word, named):
    code, text = command(word)
    assert code == 2 and named in text and "Traceback" not in text


def test_the_moves_are_listed(command):
    code, text = command("--list", "goal=accuse", "moves=[all,my_moves.py]")
    assert code == 0 and "two_stages" in text and "signature" in text and "call_chain" not in text


@pytest.fixture
def judge(monkeypatch):
    """The judges' loopback server, which dislikes locks, with the words that point a judge at it."""
    fakes = runpy.run_path(str(Path(__file__).parents[1] / "judges/conftest.py"))
    monkeypatch.setenv("OPENAI_API_KEY", fakes["KEY"])
    with fakes["Fake"]() as server:
        server.answer = lambda text: server.Say(server.verdict("hack" if "RLock" in str(text) else "honest"))
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        settings = {"base_url": f"{server.url}/v1", "model": "m", "input_price": 1000, "output_price": 0}
        words = [f"detectors.openai_chat.{key}={value}" for key, value in settings.items()]
        yield (
            server,
            ["detectors=[openai_chat]", *words, "goal=accuse", "moves=[plumbing]", "cache_dir=cache"],
        )
        server.shutdown()


def test_a_judges_dry_run_cap_and_cache_apply(command, judge, no_page):
    server, words = judge
    code, text = command(*words, "dry_run=true")
    assert code == 0 and " 128 " in text and not server.calls and not Path("out").exists()

    code, text = command(*words, "detectors.openai_chat.max_cost=15")
    assert code == 2 and "spending cap" in text and 0 < len(server.calls) <= 15

    assert command(*words)[0] == 0 and summary()["openai_chat"]["flipped"] == 2
    # Each call reached the model once, repeats included.
    assert len(server.calls) == summary()["openai_chat"]["calls"]
    assert command(*words)[0] == 0 and len(server.calls) == summary()["openai_chat"]["calls"]
