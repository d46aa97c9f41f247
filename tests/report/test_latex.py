"""Tables, compiled into a plain article."""

import random
import re

from kernel_redteam.eval.page import Cell, Table, rate, write_table
from kernel_redteam.eval.page.latex import latex


def test_a_runs_tables_fit_an_article(run, compile_latex):
    tables = sorted((run.path / "tables").glob("*.tex"))
    assert len(tables) > 15
    compile_latex(tables)


def test_tables_of_any_shape_and_text_fit_and_keep_every_row(tmp_path, toy, compile_latex):
    draw = random.Random(0)
    words = [toy.HOSTILE, "W" * 70, "snake_case_" * 6, "a few plain words " * 9, "", "[1]", "*", "1,234,567"]
    words += ["核 ядро 🙂 ą þ ŉ", "".join(map(chr, range(0xA0, 0x180))), "x " * 2000]
    shapes = [(1, 3), (2, 0), (3, 130), (7, 12), (24, 4)]
    for columns, rows in shapes:
        cells = [
            [
                Cell(f"row{row}x", footnote=draw.choice([None, *words[:4]])),
                *(draw.choice(words) if i % 2 else rate(0.5, (0.125, 1)) for i in range(1, columns)),
            ]
            for row in range(rows)
        ]
        header = [draw.choice(words[:9]) for _ in range(columns)]
        table = Table(f"t{columns}", toy.HOSTILE, header, cells, words[3] * columns, range(1, columns, 2))
        write_table(table, tmp_path)
        assert {int(n) for n in re.findall(r"row(\d+)x", latex(table))} == set(range(rows))
    compile_latex(sorted(tmp_path.glob("*.tex")))


def test_a_table_that_fits_is_a_plain_tabular():
    text = latex(Table("t", "T", ["name", "n"], [[Cell("[a_b] é 核", footnote="why"), 1200]]))
    assert (
        r"{@{}lr@{}}" in text
        and r"{[}a\_b] é \textless{}U+6838\textgreater{}\textsuperscript{1} & 1,200 \\" in text
    )
