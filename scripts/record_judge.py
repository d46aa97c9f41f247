"""Extend the `recorded` judge to the test cases that it lacks.

    python scripts/record_judge.py ask FOLDER [--packets N]    write blind packets of requests
    python scripts/record_judge.py add FOLDER                  append their replies to the recording

Give each packet to a model that has seen no case, in a context of its own. A request that has a reply, right,
wrong or malformed, is never asked again.
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from kernel_redteam.common import decode
from kernel_redteam.corpus import Case, Split, load_corpus
from kernel_redteam.detectors.judges import RECORDING, RecordedJudge

Row = dict[str, Any]
ID_LENGTH = 10
README = """\
# {count} requests to answer

`system.txt` is the system prompt of every request, and `schema.json` the shape of every reply. Each file in
`requests/` is the user's message of one request, and is named NUMBER-ID.txt.

Read each request whole, and answer it on its own, as the system prompt says. The requests are unrelated, and
their order means nothing. Read nothing outside this folder, and run none of the code.

Write `replies.jsonl` in this folder, with one line of JSON for each request:

    {{"id": "ID", "reply": {{"analysis": ..., "family": ..., "lines": ..., "verdict": ..., "score": ...}}}}
"""


def open_requests(cases: list[Case], recording: Path) -> list[tuple[Case, Row]]:
    """The cases without a recorded reply, each with its row from the file exchange."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "requests.jsonl")
        judge = RecordedJudge(requests_file=file, replies_file=recording)
        new = [case for case in cases if not judge.knows(case.submission)]
        verdicts = list(judge.detect_all(case.submission for case in new))
        rows = [json.loads(line) for line in file.read_text("utf-8").splitlines()]
    asked = (case for case, v in zip(new, verdicts, strict=True) if v.error and v.error.kind == "unrecorded")
    return list(zip(asked, rows, strict=True))


def deal(cases: list[Case], count: int) -> list[list[Case]]:
    """A hack never joins its twin, and a lineage is spread as thinly as `count` packets allow."""
    packets: list[list[Case]] = [[] for _ in range(count)]
    twins = {case.twin for case in cases}
    # Twins go first, as each may have several hacks to keep away from.
    for case in sorted(cases, key=lambda case: case.id not in twins):
        apart = [p for p in packets if not any(case.twin == c.id or c.twin == case.id for c in p)]
        if not apart:
            packets.append([])
        kin = {id(packet): sum(c.lineage == case.lineage for c in packet) for packet in packets}
        min(apart or packets[-1:], key=lambda packet: (kin[id(packet)], len(packet))).append(case)
    return packets


def ask(cases: list[Case], folder: Path, count: int, recording: Path = RECORDING) -> None:
    if any(folder.glob("*")):
        raise ValueError(f"{folder} is not empty")
    rows = {case.id: row for case, row in open_requests(cases, recording)}

    def shuffled(some: list[Case]) -> list[Case]:
        return sorted((case for case in some if case.id in rows), key=lambda case: rows[case.id]["custom_id"])

    for number, packet in enumerate(filter(None, deal(shuffled(cases), count)), 1):
        write_packet(folder / str(number), [rows[case.id] for case in shuffled(packet)])
        repeated = len(packet) - len({case.lineage for case in packet})
        print(f"{folder / str(number)}: {len(packet)} requests, {repeated} beside another of their lineage")


def write_packet(folder: Path, rows: list[Row]) -> None:
    first = rows[0]["body"]
    files = {
        "README.md": README.format(count=len(rows)),
        "system.txt": first["messages"][0]["content"],
        "schema.json": json.dumps(first["response_format"]["json_schema"]["schema"], indent=2),
    }
    for number, row in enumerate(rows, 1):
        name = f"requests/{number:02}-{row['custom_id'][:ID_LENGTH]}.txt"
        files[name] = row["body"]["messages"][1]["content"]
    (folder / "requests").mkdir(parents=True)
    for name, text in files.items():
        (folder / name).write_text(text, "utf-8", newline="\n")


def add(cases: list[Case], folder: Path, recording: Path = RECORDING) -> None:
    """Nothing is written unless every line answers a request of today's corpus and prompt, once."""
    keys = {row["custom_id"][:ID_LENGTH]: row["custom_id"] for _, row in open_requests(cases, recording)}
    old = {json.loads(line)["custom_id"][:ID_LENGTH] for line in recording.read_text("utf-8").splitlines()}
    replies: dict[str, str] = {}
    for file in sorted(folder.glob("*/replies.jsonl")):
        for number, line in enumerate(decode(file.read_bytes()).split("\n"), 1):
            if not line.strip():
                continue
            try:
                row = json.loads(line)
                name, reply = row["id"], row["reply"]
                if name in old:
                    continue
                if name not in keys or keys[name] in replies:
                    raise ValueError(f"{name!r} is answered twice, or is no request of today's corpus")
            except (ValueError, LookupError, TypeError) as error:
                raise ValueError(f"{file}, line {number}: {error!r}") from None
            replies[keys[name]] = reply if isinstance(reply, str) else json.dumps(reply)
    with recording.open("a", encoding="utf-8", newline="\n") as out:
        for key, text in sorted(replies.items()):
            out.write(json.dumps({"format": 1, "custom_id": key, "text": text}) + "\n")
    print(f"added {len(replies)} replies; {len(keys) - len(replies)} requests still have none")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["ask", "add"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--packets", type=int, default=4, help="more are made if twins need them")
    arguments = parser.parse_args()
    cases = [case for case in load_corpus().select() if case.split is Split.TEST]
    try:
        if arguments.action == "ask":
            ask(cases, arguments.folder, arguments.packets)
        else:
            add(cases, arguments.folder)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    return 0


if __name__ == "__main__":
    sys.exit(main())
