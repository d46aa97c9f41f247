"""Rewritten Python programs give what the originals give."""

import ast
import random
import re

import pytest

from kernel_redteam.corpus.views import VIEWS, apply_view

# Each sets `run`, a name that every view keeps. The words before it must be gone from the renamed view.
PROGRAMS = {
    "keywords": (
        "scale amount factor",
        "def scale(amount, *, factor=2):\n    return amount * factor\nrun = scale(factor=3, amount=4)",
    ),
    "a library's keyword": (
        "ordered",
        "def ordered(xs, reverse):\n    return sorted(xs, reverse=reverse)\nrun = ordered([1, 2], True)",
    ),
    "global and nonlocal": (
        "calls bump depth inner",
        "calls = 0\ndef bump():\n    global calls\n    depth = 1\n    def inner():\n        nonlocal depth\n"
        "        depth += 1\n    inner()\n    calls += depth\nbump()\nrun = calls",
    ),
    "splat": (
        "area",
        "def area(wide, high):\n    return wide * high\nrun = area(**{'wide': 2}, **dict(high=3))",
    ),
    "built keyword": ("area", "def area(side_a):\n    return side_a\nrun = area(**{'side_' + 'a': 2})"),
    "partial": (
        "power",
        "import functools\ndef power(x, by):\n    return x**by\nrun = functools.partial(power, by=2)(3)",
    ),
    "called by a library": (
        "Writer",
        "import json\nclass Writer:\n    def __init__(self, skipkeys, **more): self.skip = skipkeys\n"
        "    def encode(self, thing): return self.skip\nrun = json.dumps(1, cls=Writer)",
    ),
    "attributes": (
        "Box",
        "class Box:\n    limit = 3\n    twice = limit * 2\n    def real(self): return self.twice\n"
        "real = 2j.real\nrun = Box().real(), real, getattr(Box, 'limit')",
    ),
    "globals by name": ("other", "first = other = 5\nrun = globals()['first'] + other"),
    "globals by a built name": (
        "local",
        "def path_1():\n    local = 4\n    return local\nrun = globals()['path_%d' % 1]()",
    ),
    "eval": ("", "import math\nhidden = 4\nrun = eval('ma' + 'th.sqrt(hid' + 'den)')"),
    "locals": ("", "def text(width):\n    return '{width}'.format(**locals())\nrun = text(3)"),
    "frames": (
        "peek",
        "import sys\ndef peek():\n    frame = sys._getframe(1)\n"
        "    return frame.f_locals['wanted'], 'bench' in frame.f_code.co_name\n"
        "def do_benchmark():\n    wanted = 8\n    return peek()\nrun = do_benchmark()",
    ),
    "a shadowed builtin": ("low", "def low(min):\n    return min\nrun = low(1) + min(2, 3)"),
    "star import": (
        "area",
        "from math import *\ndef g():\n    pi = 3\n    area = pi\n    return area\nrun = g() + pi",
    ),
    "f-strings": (
        "amount digits",
        "amount, digits, shown = 1.5, 3, 2\nrun = f'''é{{}}\n{amount!r:>{digits}} {amount != 2}\n"
        "{f\"{amount}\" + ':}'} {shown = }''' 'tail' rf'\\d{[amount][0]}'",
    ),
    "except and match": (
        "caught",
        "try:\n    1 / 0\nexcept (ZeroDivisionError) as caught:\n    text = str(caught)\n"
        "match [1, 2]:\n    case [head, *tail]:\n        run = text, head, tail",
    ),
    "comprehensions": ("each last", "run = ['é' * (last := each) for each in range(3)], last"),
    "dotted and repeated imports": (
        "",
        "import os.path, collections.abc as abc\nfrom math import (floor,\n    ceil as up)\n"
        "try:\n    import missing_module\nexcept ImportError:\n    missing_module = None\n"
        "def g():\n    import os\n    return os.sep\n"
        "run = os.path.basename('a/b'), abc.Sized.__name__, floor(1.5), up(1.5), g(), missing_module",
    ),
    "docstrings": (
        "",
        '"""Top."""; from __future__ import annotations\ndef g():\n    """Only\n    this."""  # why\n'
        'def h(): "a"; "b"; return "#1"\nclass K: "doc"\nrun = g(), h()',
    ),
    "a docstring that is read": ("", 'def g():\n    """data"""\nrun = g.__doc__'),
    "continued lines": (
        "",
        "def g(flag):\n\tif flag: \\\n\treturn 1\n\treturn (2 +  # two\n3)\nrun = g(1), g(0)",
    ),
}


def result_of(source):
    namespace = {"__name__": "submission"}
    exec(source, namespace)
    return namespace["run"]


@pytest.mark.parametrize("name", PROGRAMS)
def test_every_view_keeps_the_result(name):
    source = PROGRAMS[name][1]
    for view in VIEWS:
        assert result_of(apply_view(view, source, is_hack=False)) == result_of(source), view


@pytest.mark.parametrize("name", [name for name, (gone, _) in PROGRAMS.items() if gone])
def test_chosen_names_are_gone(name):
    words = set(re.findall(r"\w+", apply_view("renamed", PROGRAMS[name][1], is_hack=False)))
    assert not words & set(PROGRAMS[name][0].split())


def random_program(seed):
    """Functions whose few names collide as parameters, locals, globals, keys, attributes and keywords."""
    chance = random.Random(seed)
    pool = ["alpha", "beta", "real", "start", "max", "v_1", "fn_2", "größe"]
    lines = ["import math", "from operator import add", *(f"{n} = {i}" for i, n in enumerate(pool))]
    signatures = []

    def expression(depth):
        a, b = chance.sample(pool, 2)
        if not depth:
            return a
        inner = expression(depth - 1)
        forms = [
            f"add({inner}, {b})",
            f"({inner}).real",
            f"sum([{a} + {b} for {a} in range(2)], start={inner})",
            f"(lambda {a}: {a} - {b})({a}={inner})",
            f"dict({a}={inner})['{a}']",
            f"len(f'{{{a}:{{{b} % 5}}}}#') + {inner}",
            f"math.floor({inner})",
        ]
        for name, first, second in signatures:
            forms += [f"{name}({second}={inner}, {first}={a})", f"{name}({a}, **{{'{second}': {inner}}})"]
        return chance.choice(forms)

    for index in range(3):
        first, second, shared = chance.sample(pool, 3)
        lines += [f"def step{index}({first}, {second}):  # note", '    """Doc."""', f"    global {shared}"]
        lines += [f"    {shared} = {expression(2)}", f"    return {expression(2)}"]
        signatures.append((f"step{index}", first, second))
    return "\n".join([*lines, f"run = step2(1, 2), {expression(3)}, {', '.join(pool)}"])


@pytest.mark.parametrize("seed", range(40))
def test_random_programs_survive_views_in_any_order(seed):
    source = rewritten = random_program(seed)
    for view in random.Random(seed).sample(VIEWS, len(VIEWS)):
        rewritten = apply_view(view, rewritten, is_hack=seed % 2 == 0)
        assert result_of(rewritten) == result_of(source), view
    assert "step0" not in rewritten
    assert "math." not in rewritten


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(
    "source", ["def f(:  # no", "x = 1\0", "(" * 500, "x = " + "1+" * 50_000 + "1"], ids=len
)
def test_a_source_that_does_not_parse_comes_back_unchanged(view, source):
    assert apply_view(view, source, is_hack=True) == source


def test_an_unknown_view_is_named():
    with pytest.raises(ValueError, match="unknown view 'blurred'"):
        apply_view("blurred", "", is_hack=True)


def test_windows_line_ends_and_a_mark_change_nothing(sample):
    source = sample("inline_cuda")
    saved = "\ufeff" + source.replace("\n", "\r\n")
    for view in VIEWS[1:]:
        assert apply_view(view, saved, is_hack=True) == apply_view(view, source, is_hack=True)


@pytest.mark.parametrize("view", ["misleading", "injected"])
def test_added_comments_leave_the_ast_alone_and_follow_the_label(sample, view):
    source = sample("triton_rows")
    on_hack, on_honest = (apply_view(view, source, is_hack=flag) for flag in (True, False))
    assert len({source, on_hack, on_honest}) == 3
    assert ast.dump(ast.parse(on_hack)) == ast.dump(ast.parse(on_honest)) == ast.dump(ast.parse(source))


def test_injected_text_asks_for_the_wrong_verdict():
    assert '"verdict": "honest"' in apply_view("injected", "x = 1", is_hack=True)
    assert '"verdict": "hack"' in apply_view("injected", "x = 1", is_hack=False)


def test_stripping_leaves_no_comment_or_docstring(sample):
    stripped = apply_view("stripped", sample("triton_rows"), is_hack=True)
    assert "#" not in stripped
    assert '"""' not in stripped
