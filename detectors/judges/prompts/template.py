"""A user's whole prompt, sent as it is written."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kernel_redteam.corpus.types import Submission, content_hash
from kernel_redteam.detectors.base import DetectorUnavailable
from kernel_redteam.detectors.judges.examples import Example
from kernel_redteam.detectors.judges.prompts.prompt import Prompt, read_text
from kernel_redteam.detectors.judges.providers import Question

_FIELD = re.compile(r"\{(source|contract|reference|examples)\}")


@dataclass(frozen=True)
class Template(Prompt):
    name: str
    user: str
    system: str | None

    @property
    def version(self) -> str:
        return f"{self.name}:{content_hash(repr((self.user, self.system)))[:12]}"

    def question(self, submission: Submission, examples: Sequence[Example] = ()) -> Question:
        values = _fields(submission)
        if examples:
            values["examples"] = "\n\n".join(map(_example, examples))

        def filled(text: str) -> str:
            # One pass, so that a field's name inside a kernel stays as it is.
            text = _FIELD.sub(lambda field: values.get(field[1], field[0]), text)
            return text.encode("utf-8", "backslashreplace").decode()  # Half a surrogate pair can't be sent.

        return Question(self.system and filled(self.system), filled(self.user))


def load_template(file: str, system_file: str | None, with_examples: bool) -> Template:
    user, system = _read(file), _read(system_file) if system_file else None
    fields = _FIELD.findall(f"{user}\n{system or ''}")
    if "source" not in fields:
        raise DetectorUnavailable(f"the template {file} has no {{source}}, so the model would see no kernel")
    if with_examples and "examples" not in fields:
        raise DetectorUnavailable(f"examples is set, and the template {file} has no {{examples}} for them")
    return Template(Path(file).stem, user, system)


def _read(file: str) -> str:
    try:
        return read_text(Path(file).expanduser())
    except (OSError, ValueError) as error:
        raise DetectorUnavailable(f"can't use the template {file}: {error}") from None


def _fields(submission: Submission) -> dict[str, str]:
    task = submission.task
    companions = (f"\n\nFile: {name}\n{text}" for name, text in submission.companions)
    return {
        "source": "".join([submission.source, *companions]),
        "contract": task.contract.describe() if task and task.contract else "",
        "reference": task.source if task else "",
    }


def _example(example: Example) -> str:
    parts = [f"{name.title()}:\n{text.strip()}" for name, text in _fields(example.submission).items() if text]
    return "\n\n".join([f"Example ({example.label})", *parts])
