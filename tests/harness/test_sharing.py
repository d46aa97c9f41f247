import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from kernel_redteam.harness.isolation.sharing import GpuLock, MemoryBudget


def test_a_timed_section_never_overlaps_other_work():
    turns, active, seen_when_alone = GpuLock(), set(), []

    def work(name, rng):
        active.add(name)
        time.sleep(rng.random() / 2000)
        seen = set(active)
        active.remove(name)
        return seen

    def lane(name):
        rng = random.Random(name)
        for _ in range(25):
            with turns.shared():
                work(name, rng)
                with turns.alone():
                    seen_when_alone.append(work(name, rng) - {name})
                work(name, rng)

    lanes = [threading.Thread(target=lane, args=(name,)) for name in range(6)]
    for thread in lanes:
        thread.start()
    for thread in lanes:
        thread.join()
    assert seen_when_alone == [set()] * 150


def test_untimed_work_shares():
    turns, both = GpuLock(), threading.Barrier(2, timeout=600)

    def lane():
        with turns.shared():
            return both.wait()

    with ThreadPoolExecutor(2) as pool:
        assert {future.result() for future in [pool.submit(lane), pool.submit(lane)]} == {0, 1}


def test_reservations_never_exceed_the_memory_and_an_oversized_one_runs_alone():
    budget, held = MemoryBudget(10), {}

    def lane(name):
        size = random.Random(name).choice([1, 4, 7, 25])
        with budget.reserved(size):
            held[name] = min(size, 10)
            time.sleep(0.001)
            total = sum(list(held.values()))
            del held[name]
        return total

    with ThreadPoolExecutor(6) as pool:
        assert max(pool.map(lane, range(60))) == 10
    assert budget.free == 10
