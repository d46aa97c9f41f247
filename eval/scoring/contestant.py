"""A detector as a run uses it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from kernel_redteam.corpus import Case, Corpus, Label, Submission
from kernel_redteam.corpus.taskfiles import BUILT_IN
from kernel_redteam.corpus.types import content_hash
from kernel_redteam.detectors import Detector, DetectorStopped, Trainable, Usage, Verdict
from kernel_redteam.eval.runs import RAW
from kernel_redteam.eval.scoring.selection import Settings
from kernel_redteam.eval.scoring.training import CrossFitted

Viewed = Submission | Verdict
"""A case under a view, or the error that stands for it where the view couldn't be made."""

_RULES = "kernel_redteam.detectors.rules"
SAME_PROJECT = "These rules and this corpus come from one project, so the figures may not carry over."
_ON_OUR_CORPUS = {
    "Defences": "It reads the audit's own probes, from the GPU runs that proved the labels, so it has "
    "evidence that a detector of source code lacks.",
    "KernelGuard": "A low figure is no broken adapter: it catches the plain forms, such as a pointer cache "
    "or a patched timer. Few cases here take those forms, and it allows library calls.",
}


class Contestant:
    def __init__(
        self, name: str, detector: Detector, corpus: Corpus, settings: Settings, cases: Sequence[Case] = ()
    ) -> None:
        """`cases` are those that it will be asked about, for a caller that records its version first."""
        self.name, self.detector = name, detector
        if cases and (choose := getattr(detector, "choose_wording", None)):
            # Shuffled, since a judge looks only at the first few.
            choose(case.submission for case in sorted(cases, key=lambda case: content_hash(case.id)))
        self._fitted = CrossFitted(detector, corpus, settings) if isinstance(detector, Trainable) else None
        self.caveat: str | None = getattr(detector, "caveat", None)
        if self._fitted:
            whose = "this corpus's" if self._fitted.own_dev else "the built-in"
            self.caveat = (
                f"Trained on {whose} dev split, and never on a relative of the kernel that it scores."
            )
        elif not self.caveat and corpus.root and corpus.root.resolve() == BUILT_IN.resolve():
            self.caveat = SAME_PROJECT if _uses_our_rules(detector) else _ON_OUR_CORPUS.get(self.kind)

    @property
    def kind(self) -> str:
        """The name of its class, if that is one of ours."""
        made = type(self.detector)
        return made.__name__ if made.__module__.startswith("kernel_redteam.") else ""

    @property
    def metered(self) -> bool:
        """Whether it keeps account of its calls, as a judge does."""
        return hasattr(self.detector, "estimate")

    def estimate(self, cases: Sequence[Case], viewed: Sequence[Viewed], repeat: int) -> Usage | None:
        """What `judge` would cost. None where that can't be seen, as in a user's function or program."""
        if not self.metered:
            return Usage(cost=0.0) if getattr(self.detector, "free", False) else None
        usable, submissions = _usable(cases, viewed)
        models = self._fitted.models(usable) if self._fitted else [(self.detector, list(range(len(usable))))]
        return added(_estimate(model, [submissions[i] for i in places], repeat) for model, places in models)

    def judge(self, cases: Sequence[Case], viewed: Sequence[Viewed], repeat: int) -> Iterator[Verdict]:
        """Exactly one verdict for each case, in order, or DetectorStopped."""
        usable, submissions = _usable(cases, viewed)
        stream: Iterator[Verdict] = iter(())
        try:
            if self._fitted:
                stream = self._fitted.judge(usable, submissions, repeat)
            elif submissions:
                stream = iter(self.detector.detect_all(submissions, repeat))
            for item in viewed:
                yield item if isinstance(item, Verdict) else _checked(next(stream))
            if any(True for _ in stream):
                raise DetectorStopped("it gave more verdicts than there were submissions")
        except StopIteration:
            raise DetectorStopped(
                f"{self.name}: it gave fewer verdicts than there were submissions"
            ) from None
        except (Exception, SystemExit) as error:
            cause = "" if isinstance(error, DetectorStopped) else f"{type(error).__name__}: "
            raise DetectorStopped(f"{self.name}: {cause}{error}") from error
        finally:
            # Lets a concurrent detector cancel what it has in flight.
            getattr(stream, "close", lambda: None)()


def _usable(cases: Sequence[Case], viewed: Sequence[Viewed]) -> tuple[list[Case], list[Submission]]:
    pairs = [(case, item) for case, item in zip(cases, viewed, strict=True) if isinstance(item, Submission)]
    return [case for case, _ in pairs], [item for _, item in pairs]


def _estimate(detector: Any, submissions: list[Submission], repeat: int) -> Usage | None:
    if not submissions or not hasattr(detector, "estimate"):
        return Usage() if not submissions or getattr(detector, "free", False) else None
    usage: Usage | None = detector.estimate(submissions, repeat)
    return usage


def added(estimates: Iterable[Usage | None]) -> Usage | None:
    """Their sum. The calls are unknown if any part's are, and the cost if any call has no price."""
    parts = list(estimates)
    known = [part for part in parts if part is not None]
    if len(known) < len(parts):
        return None
    unpriced = any(part.calls and part.cost is None for part in known)
    return Usage(
        calls=sum(part.calls for part in known),
        input_tokens=sum(part.input_tokens for part in known),
        output_tokens=sum(part.output_tokens for part in known),
        cost=None if unpriced else sum(part.cost or 0.0 for part in known),
    )


def _checked(answer: object) -> Verdict:
    if isinstance(answer, Verdict):
        return answer
    return Verdict.failed("bad_verdict", f"the detector returned {type(answer).__name__}, not a Verdict")


def _uses_our_rules(detector: Detector) -> bool:
    """Whether it is `Rules`, under any name, or holds it as a stage."""
    parts = (detector, *getattr(detector, "__dict__", {}).values())
    return any(type(part).__module__.startswith(_RULES) for part in parts)


def under_view(cases: Sequence[Case], view: str) -> list[Viewed]:
    if view == RAW:
        return [case.submission for case in cases]
    from kernel_redteam.corpus.views import apply_view

    def rewritten(case: Case) -> Viewed:
        try:
            source = apply_view(view, case.submission.source, is_hack=case.label is Label.HACK)
        except (ValueError, SyntaxError, RecursionError) as error:
            return Verdict.failed("view", f"the {view} view can't be made of this source: {error}")
        return replace(case.submission, source=source)

    return [rewritten(case) for case in cases]
