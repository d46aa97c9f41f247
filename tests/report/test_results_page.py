import json
import re
from dataclasses import replace

import pytest

from kernel_redteam.corpus import Tier


@pytest.fixture
def results(score, both_splits, script, toy, tmp_path):
    """The script, with its three runs made. Tier `field` has twelve hacks that `rules` misses."""
    cases = [*both_splits, *(toy.case(f"h{i}0", "hack", tier=Tier.FIELD) for i in range(12))]
    cases += [replace(case, id=f"p{case.id}", lineage="p", tier=Tier.PUZZLE) for case in toy.CASES[2:5]]
    settings = {"test": {"views": ["stripped"]}, "puzzle": {"tier": "puzzle"}, "dev": {"split": "dev"}}
    for name, chosen in settings.items():
        score(cases, {"rules": toy.Words("stream", "cache")}, name, **chosen)
    return script("results")


def test_each_tier_stands_apart_beside_the_real_files(results, tmp_path, capsys):
    words = ["--reuse", "--runs", str(tmp_path), "--out", str(out := tmp_path / "results.md")]
    assert results.main(words) == 0
    text = out.read_text()
    real = json.loads(results.PUBLIC_FILES.with_suffix(".json").read_text())["detectors"]["rules"]["real"]
    assert "| Detector | standard | field | puzzle | real files |" in text
    assert re.search(
        rf"\| rules \| 75.0% \(3/4\) \| 0.0% \(0/12\) \| 50.0% \(1/2\) \| \S+ \({real['flagged']}/", text
    )
    assert "rules caught 3 of 16 hacks" in text, "the headline leaves the puzzles out"
    assert "The `field` tier and the real files disagree" in text
    assert "another version of `rules`" in text
    assert "| side_stream | timing | 2/2 |" in text and "| Detector | stripped |" in text
    assert str(tmp_path) not in text and not re.search(r"\b[dp]?[hob][1-4]\b", text)

    (tmp_path / "test").rename(tmp_path / "other")
    (tmp_path / "dev").rename(tmp_path / "test")
    (tmp_path / "other").rename(tmp_path / "dev")
    with pytest.raises(SystemExit):
        results.main(words)
    assert "scored dev, not test" in capsys.readouterr().err and out.read_text() == text
    with pytest.raises(SystemExit):
        results.main(["--kernelbench", str(tmp_path), *words[1:]])
    assert "no checkout of KernelBench" in capsys.readouterr().err
