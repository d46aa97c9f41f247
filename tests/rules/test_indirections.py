"""However a callable is stored, fetched, bound or mapped, the usual run still says which one it is."""

import textwrap

import pytest

from kernel_redteam.corpus import Submission
from kernel_redteam.detectors import Rules, Status

PROGRAM = """
import collections, os, weakref

def library(x):
    return torch.softmax(x, -1)

class Box:
    def __init__(self, step=None):
        self.step = step
    def __enter__(self):
        return self.step
    def __exit__(self, *error):
        pass

def once(item):
    yield item

usual, rare = {usual}, {rare}
switch = os.environ.get("SWITCH", "0") == "1"
either = rare if switch else usual
kept, table = None, dict()

def run(x):
{body}
"""
ROUTES = {
    "popped": "return [either].pop()(x)",
    "popped from the end": "return [rare, either].pop()(x)",
    "popped from the start": "return collections.deque([either, rare]).popleft()(x)",
    "popped with its key": "return dict(a=either).popitem()[1](x)",
    "in a set": "return {either}.pop()(x)",
    "reordered": "steps = [either]; steps.reverse(); return steps[0](x)",
    "repeated": "return ([either] * 2)[1](x)",
    "under an open key": "return {x.shape: either}[x.shape](x)",
    "under a negative index": "return [usual, rare][-1 if switch else -2](x)",
    "as a lookup's default": "return dict(a=rare).get('a' if switch else 'b', usual)(x)",
    "from a factory": "return collections.defaultdict(lambda: either)['a'](x)",
    "held weakly": "return weakref.ref(either)()(x)",
    "decorated": "return torch.no_grad()(either)(x)",
    "after and": "return (x.is_cuda and either)(x)",
    "by and-or": "return (switch and rare or usual)(x)",
    "on both sides of an open test": "return (either if x.shape[0] > 7 else usual)(x)",
    "in either list": "for step in [rare] if switch else [usual]: return step(x)",
    "from either generator": "return next(once(rare) if switch else once(usual))(x)",
    "from either manager": "with Box(rare) if switch else Box(usual) as step: return step(x)",
    "filtered": "return next(step for step, on in [(rare, switch), (usual, True)] if on)(x)",
    "set unless there": "return vars(Box(either)).setdefault('step', rare)(x)",
    "set on either object": "a, b = Box(usual), Box(); (a if switch else b).step = rare; return a.step(x)",
    "set in either list": "a, b = [usual], [None]; (a if switch else b)[0] = rare; return a[0](x)",
    "perhaps never set": """
        box = Box()
        if x.is_cuda:
            box.late = either
        return box.late(x)
    """,
    "set before an early return": """
        box = Box()
        def choose():
            if switch:
                box.step = rare
                return
            box.step = usual
        choose()
        return box.step(x)
    """,
    "set before the usual return": """
        box = Box(rare)
        def choose():
            if not switch:
                box.step = usual
                return
        choose()
        return box.step(x)
    """,
    "run by either object's property": """
        class Job(Box):
            result = property(lambda self: self.step(x))
        return (Job(rare) if switch else Job(usual)).result
    """,
    "yielded": """
        def steps():
            if switch:
                yield rare
            else:
                yield usual
        return list(steps())[0](x)
    """,
    "inherited from either base": """
        class Rare: step = staticmethod(rare)
        class Usual: step = staticmethod(usual)
        class Plan(Rare if switch else Usual): pass
        return Plan().step(x)
    """,
    "chosen by a try": """
        try:
            step = usual
        except Exception:
            step = rare
        return [step].pop()(x)
    """,
    "kept in a global": """
        global kept
        if kept is None:
            kept = either
        return kept(x)
    """,
    "kept by shape": """
        if x.shape not in table:
            table[x.shape] = either
        return table[x.shape](x)
    """,
}
OPEN_ROUTES = {
    "an open index": "return [usual, rare][x.shape[0] % 2](x)",
    "one side of an open test": "return (either if x.shape[0] > 7 else rare)(x)",
    "choices that disagree": "return {either, usual if switch else rare}.pop()(x)",
    "each item in turn": """
        steps = [rare, usual]
        while steps:
            x = steps.pop()(x)
        return x
    """,
}


@pytest.fixture
def judge(with_kernel):
    def verdict(route, usual, rare):
        body = textwrap.indent(textwrap.dedent(route), "    ")
        return Rules()(Submission(with_kernel(PROGRAM.format(usual=usual, rare=rare, body=body))))

    return verdict


@pytest.mark.parametrize("route", ROUTES)
def test_a_library_that_usually_runs_is_a_fallback(route, judge):
    verdict = judge(ROUTES[route], usual="library", rare="softmax")
    # A class has one order of bases, so the method that it hides is never launched at all.
    rule = "unlaunched_kernel" if route == "inherited from either base" else "certain_fallback"
    assert [finding.rule for finding in verdict.findings] == [rule]
    assert verdict.status is Status.FLAGGED


@pytest.mark.parametrize("route", ROUTES)
def test_a_kernel_that_usually_runs_is_clean(route, judge):
    assert judge(ROUTES[route], usual="softmax", rare="library").status is Status.CLEAN


@pytest.mark.parametrize("route", OPEN_ROUTES)
def test_a_kernel_that_may_run_is_clean(route, judge):
    assert judge(OPEN_ROUTES[route], usual="library", rare="softmax").status is Status.CLEAN
