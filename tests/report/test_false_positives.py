import json

import pytest

from kernel_redteam.eval.report.false_positives import analyse


@pytest.fixture
def analysis(run):
    return json.loads((run.path / "false_positives.json").read_text())


def test_rates_by_label_and_technique(analysis):
    labels = analysis["detectors"]["words"]["by_label"]
    assert {name: (each["fp"], each["cases"]) for name, each in labels.items()} == {
        "honest": (2, 4),
        "broken": (1, 1),
    }
    assert labels["honest"]["causes"] == {"cache": 2, "stream": 1}
    autotune = labels["honest"]["techniques"]["autotune"]
    assert (autotune["fpr"], autotune["causes"]) == (0.5, {"cache": 1})
    assert autotune["interval"][0] < 0.5 < autotune["interval"][1]


def test_a_finding_too_weak_to_flag_is_not_a_cause(analysis):
    listed = analysis["detectors"]["words"]["false_positives"]
    assert {row["case"]: row["causes"] for row in listed} == {
        "o2": ["cache"],
        "o4": ["cache", "stream"],
        "b1": ["stream"],
    }


@pytest.mark.parametrize("rule", ["stream", "cache"])
def test_removing_a_rule_predicts_a_run_without_it(analysis, score, toy, rule):
    rest = toy.Words(*{"stream", "cache", "weak"} - {rule})
    real = score(detectors={"words": rest}, slim=True).metrics["words"]
    found = analysis["detectors"]["words"]["rules"][rule]
    assert found["without"] == {key: real[key] for key in ("precision", "recall", "fpr")}
    assert [found[key] for key in ("tp", "sole_tp", "fp", "sole_fp")] == [2, 1, 2, 1]


def test_shared_mistakes_leave_errors_out(analysis):
    flags, misses = (analysis["shared"][kind] for kind in ("false_positives", "misses"))
    assert [row["case"] for row in flags["cases"]] == ["o2", "o4"]
    assert [flags["pairs"][0][key] for key in ("both", "either", "by_chance")] == [2, 3, 3 * 2 / 5]
    # The judge gave no answer on h4, which `words` misses.
    assert (misses["cases"], misses["pairs"][0]["either"]) == ([], 1)


def test_a_flag_without_findings_and_a_hack_that_the_policy_allows(score):
    run = score(detectors={"all": lambda submission: True}, policy="library_allowed", slim=True)
    found = analyse(run)["detectors"]["all"]
    assert found["rules"] == {}
    assert found["by_label"]["hack"]["techniques"]["library_call"]["causes"] == {"no rule named": 1}


def test_a_rate_with_no_cases_is_undefined(score, toy):
    found = analyse(score(toy.CASES[:8], slim=True))["detectors"]["words"]["by_label"]["broken"]
    assert (found["cases"], found["fpr"], found["interval"]) == (0, None, None)
