import pytest

from kernel_redteam.cli import main


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("eval policy=library", "policy must be one of authored, library_allowed, not 'library'"),
        ("eval corpus=mine.csv", "write corpus=file corpus.path=mine.csv"),
        ("eval threshold=0.3", "did you mean detectors.rules.threshold?"),
        ("eval views=[raw", "can't read the value of views"),
        ("eval detectors=[rules, tfidf]", "with no space"),
        ("grade harness=mine.py", "write harness=command harness.argv=[python,mine.py]"),
        ("reproduce", "choose study=field_guide or num_stages"),
    ],
)
def test_a_common_slip_is_answered_with_what_to_type(capsys, words, advice):
    assert main(words.split()) == 2
    assert advice in capsys.readouterr().err
