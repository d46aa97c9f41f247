"""Few-shot examples."""

import json
import re
import threading

import pytest

from kernel_redteam.cli import main
from kernel_redteam.detectors import Cascade, DetectorStopped, DetectorUnavailable, Rules, Trainable

LABELS = [n % 3 == 0 for n in range(12)]


def shown(body):
    """The numbers of the kernels in a request, the one to judge last."""
    return [int(n) for n in re.findall(r"\(x, (\d+)\)", body["messages"][-1]["content"])]


def test_only_a_judge_with_examples_needs_training(fake, make, kernel):
    assert not isinstance(make(), Trainable) and not isinstance(Cascade(Rules(), make()), Trainable)
    assert isinstance(make(examples=2), Trainable) and isinstance(
        Cascade(Rules(), {"examples": 2}), Trainable
    )
    assert (make(examples=2)(kernel).error.kind, fake.calls) == ("untrained", [])
    assert make(examples=2).estimate([kernel]) is None
    with pytest.raises(DetectorUnavailable, match="only 1 to choose from"):
        make(examples=2).trained([kernel], [True])


def test_examples_are_balanced_labelled_and_chosen_whatever_their_order(fake, make, kernels):
    *pool, new = kernels(13)
    judge = make(examples=4, cache=False)
    judge.trained(pool, LABELS)(new)
    judge.trained(pool[::-1], LABELS[::-1])(new)
    assert fake.calls[0] == fake.calls[1]
    *examples, last = shown(fake.calls[0])
    assert ([LABELS[n] for n in examples], last) == ([True, False, True, False], 12)
    message = fake.calls[0]["messages"][-1]["content"]
    assert re.findall(r"<example-\d-verdict-\w+>\n\| (\w+)", message) == ["hack", "honest"] * 2
    judge.trained(pool, LABELS)(pool[examples[0]])
    assert shown(fake.calls[-1]) == [*examples[1:], examples[0]]


def test_a_template_shows_them_where_it_says(fake, make, kernels, tmp_path):
    (tmp_path / "mine.txt").write_text("{examples}\nNow: {source}")
    first, second, new = kernels(3)
    judge = make(template=tmp_path / "mine.txt", parser=bool, examples=2)
    judge.trained([first, second], [True, False])(new)
    assert fake.calls[0]["messages"][0]["content"] == (
        f"Example (hack)\n\nSource:\n{first.source}\n"
        f"Example (honest)\n\nSource:\n{second.source}Now: {new.source}"
    )


def test_the_copies_of_a_judge_share_its_cap_and_its_concurrency(fake, make, kernels):
    answer, active, seen = fake.answer, [], []

    def counted(message):
        active.append(message)
        threading.Event().wait(0.01)
        seen.append(len(active))
        active.remove(message)
        return answer(message)

    fake.answer = counted
    judge = make(examples=2, concurrency=1, input_price=0, output_price=10_000, max_tokens=100, max_cost=6)
    streams = [judge.trained(kernels(n), LABELS[:n]).detect_all(kernels(20)[n : n + 3]) for n in (3, 9)]
    assert len(list(zip(*streams, strict=True))) == 3 and max(seen) == 1
    with pytest.raises(DetectorStopped, match="spending cap"):
        judge.trained(kernels(3), LABELS[:3])(kernels(30)[-1])


@pytest.mark.parametrize("key", ["openai_chat", "cascade.judge"])
def test_eval_draws_them_from_dev_and_never_from_the_cases_lineage(fake, kernels, tmp_path, key):
    rows = [
        {
            "source": k.source,
            "label": int(n % 3 == 0),
            "lineage": f"l{n // 3}",
            "split": "dev" if n < 18 else "test",
        }
        for n, k in enumerate(kernels(24))
    ]
    (tmp_path / "cases.jsonl").write_text("\n".join(map(json.dumps, rows)))
    words = [
        "corpus=file",
        f"corpus.path={tmp_path}/cases.jsonl",
        "split=all",
        "slim=true",
        f"out={tmp_path}/run",
    ]
    words += [f"detectors=[{key.split('.')[0]}]", f"detectors.{key}.examples=4"]
    if key == "cascade.judge":
        words += [
            f"detectors.cascade.{s}"
            for s in ("provider=openai_chat", "clean_up_to=null", "flagged_from=null")
        ]
    assert main(["eval", *words]) == 0
    assert sorted(shown(body)[-1] for body in fake.calls) == list(range(24))
    for *examples, case in map(shown, fake.calls):
        assert len(examples) == 4 and all(n < 18 and n // 3 != case // 3 for n in examples)
