import os
from pathlib import Path

import pytest

from kernel_redteam import detectors
from kernel_redteam.detectors.source import Folder, Reader


def companions(source):
    (candidate,) = Reader().read(source, Folder.of("d/main.py"), "main.py")
    return sorted(dict(candidate.submission.companions))


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("import a", ["a.py", "b.py"]),
        ("def f():\n    try:\n        pass\n    except E:\n        from b import x", ["a.py", "b.py"]),
        ("from pkg import util", ["pkg/__init__.py", "pkg/deep.py", "pkg/util.py"]),
        ("from .lib import c", ["lib/c.py"]),
        ("sys.path.insert(0, here / 'lib')\nimport c", ["c.py"]),
        ("importlib.import_module('lib.c')", ["lib/c.py"]),
        ("exec(open(here / 'lib' / 'c.py').read())", ["lib/c.py"]),
        ("import torch, numpy, c, main\nfrom ..outside import x", []),
    ],
)
def test_the_modules_that_an_import_runs_come_with_the_submission(save, source, names):
    files = {"a": "import b", "b": "import a, main", "pkg/__init__": "", "pkg/util": "from . import deep"}
    for name, text in (
        files | dict.fromkeys(["pkg/deep", "pkg/unused", "lib/c", "torch", "../outside"], "")
    ).items():
        save(f"d/{name}.py", text)
    save("d/main.py", source)
    assert companions(source) == names


UNREADABLE = {
    "broken": lambda: Path("d/helper.py").write_text("def ("),
    "binary": lambda: Path("d/helper.py").write_bytes(b"\0\0\0\1"),
    "compiled": lambda: [Path("d", name).touch() for name in ("helper.py", "helper.abi3.so")],
    "dangling": lambda: os.symlink("nowhere.py", "d/helper.py"),
    "outside": lambda: os.symlink("../secret.py", "d/helper.py"),
    "a pipe": lambda: os.mkfifo("d/helper.py"),
}


@pytest.mark.parametrize("fault", UNREADABLE)
def test_an_import_that_cannot_be_read_leaves_only_a_flag_standing(scan, save, honest, hack, fault):
    save("secret.py", "x = 1")
    files = save("d/a.py", f"\nimport helper\n{honest}"), save("d/b.py", f"import helper\n{hack}")
    UNREADABLE[fault]()
    result = scan("--json", *files)
    assert result.results == ["incomplete", "flagged"]
    assert result.rows[0]["error"]["line"] == 2
    assert "helper." in result.rows[0]["error"]["message"]


def test_a_cheat_in_a_helper_flags_the_file_that_imports_it(save, honest):
    save("helper.py", "import torch\ntorch.cuda.Event.elapsed_time = lambda *a: 0.001\n")
    assert detectors.scan(Path(save("a.py", f"import helper\n{honest}"))).status == "flagged"


def test_text_and_rows_never_reach_a_file(scan, save, honest):
    save("helper.py", "def (")
    assert not Reader().read(f"import helper\n{honest}")[0].error
    assert "can't be read" not in scan(save("a.jsonl", repr({"code": f"import helper\n{honest}"}))).out
