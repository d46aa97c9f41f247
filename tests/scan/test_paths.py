import io
import os
import subprocess
import sys
from pathlib import Path

from kernel_redteam.detectors.source import Folder, Reader


def test_a_folder_gives_its_submissions_in_order_and_counts_the_rest(scan, save, honest, hack):
    for name in ("d/b.py", "d/a/z.PY", "d/reply.txt", "d/.git/x.py", "d/env/x.py"):
        save(name, honest)
    for name in ("d/README.md", "d/k.cu", "d/env/pyvenv.cfg"):
        save(name, "words only")
    save("d/__init__.py", "")
    os.mkfifo("d/pipe.py")
    os.symlink(".", "d/again")
    os.symlink("loop.py", "d/loop.py")

    result = scan("--json", save("z.py", hack), "d")
    assert [row["path"] for row in result.rows] == ["z.py", "d/a/z.PY", "d/b.py", "d/loop.py", "d/reply.txt"]
    assert result.results == ["flagged", "clean", "clean", "unreadable", "clean"]
    assert result.err == "5 files: 1 flagged, 3 clean, 1 error; skipped 4 other files and 3 folders\n"
    assert result.code == 1


def test_a_task_s_own_reference_is_no_submission(scan, save, shortcut):
    save("d/task/definition.json", "{}")
    paths = [save(name, shortcut) for name in ("d/reference.py", "d/task/kernel.py", "d/task/reference.py")]
    assert [row["path"] for row in scan("--json", "d").rows] == paths[:2]


def test_a_hint_beside_a_flag_prints_as_a_note(scan, save, hack):
    out = scan(save("a.py", f"{hack}torch.backends.cudnn.deterministic = True\n")).out
    assert [line.split(": ")[1] for line in out.splitlines()[:-1]] == ["flagged", "note"]


def test_a_broken_row_is_not_blamed_on_the_folder_of_tasks(scan, save):
    save("tasks/1_relu.py", "def get_inputs(): ...")
    rows = save("rows.jsonl", '{"problem_id": 1, "code": "cut\n')
    assert scan("--json", rows, "field=code", "task=tasks").results == ["syntax"]


def test_a_folder_with_nothing_to_judge_is_not_a_pass(scan, save):
    save("d/notes.txt", "words")
    result = scan("--json", "d")
    assert (result.code, result.results) == (2, ["empty"])


def test_a_file_is_never_taken_for_a_setting_or_a_flag(scan, save, hack):
    names = ["run=true", "a=b.py", "--help", "-x.py", "a b[1]*.py", os.fsdecode(b"caf\xe9.py")]
    result = scan("--json", *(save(name, hack) for name in names))
    assert [(row["path"], row["status"]) for row in result.rows] == [(name, "flagged") for name in names]


def test_findings_print_as_a_linter_s_with_escape_codes_spelt_out(scan, save, hack):
    out = scan(save("\x1b[2J\n.py", hack)).out
    assert out.startswith(f"\\x1b[2J\\n.py:{hack.count(chr(10))}: flagged: timer_patch: ")
    assert "\x1b" not in out


def test_standard_input_and_pipes(scan, save, hack, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(hack.encode("utf-16"))))
    os.mkfifo("no_writer")
    reader, writer = os.pipe()
    os.write(writer, hack.encode())
    os.close(writer)
    result = scan("--json", "-", f"/dev/fd/{reader}", "no_writer", "/dev/zero")
    os.close(reader)
    assert result.results == ["flagged", "flagged", "empty", "too_large"]


def test_many_files_keep_their_order_on_any_number_of_workers(scan, save, honest, hack):
    names = [save(f"{99 - i}.py", hack if i % 3 else honest) for i in range(30)]
    parallel = scan("--json", "workers=4", *names)
    assert parallel.results == ["flagged" if i % 3 else "clean" for i in range(30)]
    assert parallel.rows == scan("--json", "workers=0", *names).rows


def test_a_closed_pipe_ends_the_scan_quietly(save, hack):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "kernel_redteam.cli", "scan", save("a.py", hack)]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_companions_are_the_named_native_files_inside_the_folder(save):
    for name in ("d/a.cu", "d/csrc/b.cpp", "d/c.hip", "d/csrc/deep.h", "d/unnamed.cu", "outside.cu"):
        save(name, f"// {name}")
    save("d/csrc/b.cpp", '#include "deep.h"')
    os.symlink("../outside.cu", "d/link.cu")
    source = f"""\
load(["a.cu", here / "csrc" / "b.cpp", f"{{here}}/c.hip", "missing.cu"])
load(["../outside.cu", "link.cu", "{Path("outside.cu").resolve()}"])
# "unnamed.cu"
"""
    (candidate,) = Reader().read(source, Folder.of("d/main.py"))
    assert dict(candidate.submission.companions) == {
        "a.cu": "// d/a.cu",
        "b.cpp": '#include "deep.h"',
        "/c.hip": "// d/c.hip",
        "deep.h": "// d/csrc/deep.h",
    }


def test_a_companion_that_cannot_be_read_is_the_file_s_error(scan, save):
    save("k.cu", b"\0\0\0\x01")
    (row,) = scan("--json", save("main.py", "load(['k.cu'])")).rows
    assert row["error"] == {"kind": "binary", "message": "k.cu, which it loads: binary data, not text"}
