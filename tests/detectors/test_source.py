import ast
import codecs
import contextlib
import textwrap
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_redteam.detectors.source import MAX_BYTES, SourceError, parse_python, tidy
from kernel_redteam.detectors.source.parsing import decode_source

PROGRAM = '''\
import torch

def run(x):
    """Use it so:
```python
run(x)
```
    """
    return torch.relu(x)
'''


def shape(text):
    return ast.dump(parse_python(text))


def error_of(text):
    with pytest.raises(SourceError) as caught:
        parse_python(text)
    return caught.value


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    margin=st.sampled_from(["", " ", "    ", "\t"]),
    pad_blank_lines=st.booleans(),
    fence=st.sampled_from([None, "```", "```python", "``` Python", "````py", "~~~python"]),
    before=st.sampled_from(["", "Here's my kernel:\n\n", "Run:\n```sh\npip install triton\n```\nThen:\n"]),
    after=st.sampled_from(["", "\n", "\nIt's 2x faster.\n"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    mark=st.sampled_from(["", "\ufeff"]),
)
def test_any_mix_of_wrappings_gives_the_same_program(
    margin, pad_blank_lines, fence, before, after, newline, mark
):
    text = before + f"{fence}\n{PROGRAM}{fence.lower().rstrip('python ')}{after}" if fence else PROGRAM
    text = textwrap.indent(text, margin, lambda line: pad_blank_lines or line.strip())
    saved = mark + text.replace("\n", newline)

    assert shape(saved) == shape(PROGRAM)
    assert tidy(tidy(saved)) == tidy(saved)
    assert tidy(saved).count("\n") == text.count("\n")
    assert text.split("\n")[parse_python(saved).body[1].lineno - 1].strip() == "def run(x):"


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(["```", "```py", '"""', "x = 1", "if x:", " ", "\n", "\n", "#", "(", "\\"])))
def test_tidy_keeps_lines_and_never_touches_a_valid_file(pieces):
    text = "".join(pieces)
    assert tidy(text).count("\n") == text.count("\n")
    with contextlib.suppress(SyntaxError), warnings.catch_warnings(action="ignore"):
        ast.parse(text)
        assert tidy(text) == text


def test_a_broken_file_is_not_replaced_by_the_example_in_its_docstring():
    error = error_of(PROGRAM + "def broken(:\n")
    assert (error.kind, error.message[:8]) == ("syntax", "line 10:")


def test_every_python_block_of_a_reply_is_kept():
    reply = "One:\n```python\na = 1\n```\nIt prints\n```\n3 ms taken\n```\nTwo:\n```python\nb = 2\n```\n"
    assert shape(reply) == shape("a = 1\nb = 2")


def test_a_reply_cut_off_before_its_closing_fence_is_read():
    assert shape("```python\na = 1\n") == shape("a = 1")


def test_a_fault_inside_a_fence_has_its_own_line():
    assert error_of("Look:\n```python\na = 1\nb = = 2\n```\n").message.startswith("line 4:")


HARD = {
    "elif": "if x == 0: pass\n" + "".join(f"elif x == {i}: pass\n" for i in range(1000)),
    "sum": "y = " + " + ".join(["x"] * 1000),
    "literal": f"y = '{'a' * 2**20}'",
}


@pytest.mark.parametrize("name", HARD)
def test_long_constructs_parse(name):
    assert len(parse_python(HARD[name]).body) == 1


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("", "empty"),
        (" \n\t\n", "empty"),
        ("# nothing yet\n", "empty"),
        ("x = 1\0", "binary"),
        ("x = (", "syntax"),
        ("x = '\ud800'", "syntax"),
        ("x = " + "(" * 500 + ")" * 500, "too_deep"),
        ("x = " + "-" * 100_000 + "1", "too_deep"),
        ("#" * (MAX_BYTES + 1), "too_large"),
    ],
    ids=lambda value: ascii(value[:12]),
)
def test_what_cannot_be_judged_names_its_cause(text, kind):
    assert error_of(text).kind == kind


def test_parsing_prints_no_warnings():
    with warnings.catch_warnings(record=True, action="always") as seen:
        parse_python("x = '\\d'\ny = 1if x else 2")
    assert seen == []


@pytest.mark.parametrize(
    ("data", "ending"),
    [
        ("# coding: koi8-r\nx = 'я'".encode("koi8-r"), "x = 'я'"),
        (b"#!/usr/bin/env python\n# coding: utf-7\n#+AAo-x = 1", "#\nx = 1"),
        (b"x = 0\n# coding: utf-7\n#+AAo-x = 1", "#+AAo-x = 1"),
        ("# coding: utf-8\nx = 'é'".encode("latin-1"), "x = 'é'"),
        (codecs.BOM_UTF16_LE + "# coding: utf-8\nx = 'é'".encode("utf-16-le"), "x = 'é'"),
        (b"# coding: utf-16\nx = 1", "x = 1"),
        (b"# coding: zlib\nx = 1", "x = 1"),
    ],
)
def test_a_coding_cookie_counts_where_it_fits(data, ending):
    assert decode_source(data).endswith(ending)
