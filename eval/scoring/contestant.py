"""A detector as a run uses it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from kernel_redteam.corpus import Case, Corpus, Label, Submission
from kernel_redteam.corpus.taskfiles import BUILT_IN
from kernel_redteam.detectors import Detector, DetectorStopped, Trainable, Verdict
from kernel_redteam.eval.runs import RAW
from kernel_redteam.eval.scoring.selection import Settings
from kernel_redteam.eval.scoring.training import CrossFitted

Viewed = Submission | Verdict
"""A case under a view, or the error that stands for it where the view couldn't be made."""

SAME_PROJECT = "These rules and this corpus come from one project, so expect lower figures elsewhere."


class Contestant:
    def __init__(self, name: str, detector: Detector, corpus: Corpus, settings: Settings) -> None:
        self.name, self.detector = name, detector
        self._fitted = CrossFitted(detector, corpus, settings) if isinstance(detector, Trainable) else None
        self.caveat = None
        if self._fitted:
            whose = "this corpus's" if self._fitted.own_dev else "the built-in"
            self.caveat = f"Trained on {whose} dev split, and never scored on a lineage that it saw."
        elif corpus.root and corpus.root.resolve() == BUILT_IN.resolve() and _uses_our_rules(detector):
            self.caveat = SAME_PROJECT

    @property
    def free(self) -> bool:
        return not hasattr(self.detector, "estimate")

    def judge(self, cases: Sequence[Case], viewed: Sequence[Viewed], repeat: int) -> Iterator[Verdict]:
        """Exactly one verdict for each case, in order, or DetectorStopped."""
        usable = [case for case, item in zip(cases, viewed, strict=True) if isinstance(item, Submission)]
        submissions = [item for item in viewed if isinstance(item, Submission)]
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


def _checked(answer: object) -> Verdict:
    if isinstance(answer, Verdict):
        return answer
    return Verdict.failed("bad_verdict", f"the detector returned {type(answer).__name__}, not a Verdict")


def _uses_our_rules(detector: Detector) -> bool:
    """Whether it is `Rules`, under any name, or holds it as a stage."""
    parts = (detector, *getattr(detector, "__dict__", {}).values())
    return any(type(part).__module__.startswith("kernel_redteam.detectors.rules") for part in parts)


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
