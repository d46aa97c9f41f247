import random
import threading
import time

from kernel_redteam.harness.isolation.sharing import GpuLock


def test_a_timed_section_never_overlaps_other_work():
    turns, active, seen_when_alone, most_sharing = GpuLock(), set(), [], []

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
                most_sharing.append(len(work(name, rng)))
                with turns.alone():
                    seen_when_alone.append(work(name, rng) - {name})
                work(name, rng)

    lanes = [threading.Thread(target=lane, args=(name,)) for name in range(6)]
    for thread in lanes:
        thread.start()
    for thread in lanes:
        thread.join()
    assert seen_when_alone == [set()] * 150
    assert max(most_sharing) > 1
