import contextlib
import dataclasses
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kernel_redteam.detectors import DetectorStopped

PRICES = {"input_price": 1000, "output_price": 10_000}  # a reply of the fake costs 2


def test_a_second_run_needs_no_call_and_no_key(fake, make, kernels, monkeypatch):
    first = list(make("openai").detect_all(kernels(3)))
    monkeypatch.delenv("OPENAI_API_KEY")
    second = list(make("openai", concurrency=1, retries=0).detect_all(kernels(3)))
    assert len(fake.calls) == 3
    assert second == [dataclasses.replace(v, usage=dataclasses.replace(v.usage, cached=True)) for v in first]


def test_whatever_can_change_a_reply_is_in_the_key(fake, make, kernel, tmp_path):
    changes = [
        {},
        {"provider": "openai"},
        {"model": "other"},
        {"prompt": "minimal"},
        {"max_tokens": 99},
        {"extra": {"temperature": 1}},
        {"cache_dir": tmp_path / "elsewhere"},
        {"cache": False},
        {"base_url": fake.url.replace("127.0.0.1", "localhost") + "/v1"},
    ]
    assert [make(**change)(kernel).usage.cached for change in changes] == [False] * len(changes)
    assert make()(kernel).usage.cached


def test_two_repeats_are_two_calls_and_two_copies_are_one(fake, make, kernel):
    judge = make()
    cached = [[v.usage.cached for v in judge.detect_all([kernel, kernel], repeat)] for repeat in (0, 1, 1)]
    assert (cached, len(fake.calls)) == ([[False, True], [False, True], [True, True]], 2)


def test_a_killed_run_pays_again_only_for_calls_in_flight(fake, make, kernels):
    """The first submission hangs, so none of the replies after it was ever yielded."""
    answer, stuck, release = fake.answer, threading.Semaphore(0), threading.Event()

    def hang_on_two(message):
        if "(x, 0)" in message or "(x, 6)" in message:
            stuck.release()
            release.wait(60)
        return answer(message)

    fake.answer = hang_on_two
    program = (
        "import sys\n"
        "from kernel_redteam.corpus import Submission\n"
        "from kernel_redteam.detectors import OpenAIChatJudge\n"
        "list(OpenAIChatJudge(concurrency=2).detect_all(map(Submission, sys.argv[1:])))"
    )
    with subprocess.Popen([sys.executable, "-c", program, *(k.source for k in kernels(8))]) as run:
        both_hang = stuck.acquire(timeout=60) and stuck.acquire(timeout=60)
        run.kill()
    release.set()
    assert both_hang
    paid = [n for n, verdict in enumerate(make().detect_all(kernels(8))) if not verdict.usage.cached]
    assert paid == [0, 6, 7]


def test_runs_share_a_cache_while_both_write(fake, make, kernels):
    every = kernels(24)
    with ThreadPoolExecutor() as pool:
        runs = pool.map(lambda part: list(make().detect_all(part)), (every[:16], every[8:]))
        assert all(verdict.error is None for run in runs for verdict in run)
    assert make().estimate(every).calls == 0


def test_a_cache_that_cannot_be_used_stops_the_run_before_any_call(fake, make, kernel, tmp_path):
    path = tmp_path / "replies.sqlite"
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 99")
    with pytest.raises(DetectorStopped, match="format is 99, newer"):
        make(cache_dir=tmp_path)(kernel)
    path.write_text("not a database " * 100)
    for folder in (tmp_path, path):
        with pytest.raises(DetectorStopped, match="can't use the reply cache"):
            make(cache_dir=folder)(kernel)
    assert not fake.calls


def test_a_dry_run_counts_what_is_still_to_pay(fake, make, kernels, monkeypatch):
    list(make("openai").detect_all(kernels(2)))
    monkeypatch.delenv("OPENAI_API_KEY")
    usage = make("openai", expected_output_tokens=50, **PRICES).estimate(kernels(5) * 2)
    assert (usage.calls, usage.output_tokens, len(fake.calls)) == (3, 150, 2)
    characters = len(fake.calls[0]["instructions"]) + len(fake.calls[0]["input"][0]["content"])
    assert characters / 5 < usage.input_tokens / 3 < characters / 2
    assert usage.cost == pytest.approx(usage.input_tokens / 1000 + 1.5)
    assert make("openai").estimate(kernels(5), repeat=1).calls == 5
    assert make("openai").estimate(kernels(5)).cost is None


@pytest.mark.parametrize("mode", [{"concurrency": 8}, {"batch": True}])
def test_the_cap_is_never_passed_and_nothing_paid_for_is_lost(fake, make, kernels, mode):
    settings = {"prompt": "minimal", "max_tokens": 100, **PRICES, **mode}
    with pytest.raises(DetectorStopped, match="spending cap"):
        list(make(max_cost=15, **settings).detect_all(kernels(12)))
    assert len(fake.calls) == 6  # 12 is spent, and a seventh call could cost over 3
    assert all(verdict.error is None for verdict in make(max_cost=30, **settings).detect_all(kernels(12)))
    assert len(fake.calls) == 12


def test_replies_without_a_verdict_count_towards_the_cap(fake, make, kernels):
    fake.answer = lambda _: fake.Say("{", "cut")
    with pytest.raises(DetectorStopped, match="spending cap"):
        list(make(prompt="minimal", max_tokens=100, max_cost=7, **PRICES).detect_all(kernels(12)))
    assert len(fake.calls) == 2


def test_a_cap_below_one_call_does_not_advise_running_again(fake, make, kernels):
    with pytest.raises(DetectorStopped, match="Raise max_cost"):
        list(make(max_cost=0.001, **PRICES).detect_all(kernels(1)))
    assert not fake.calls
