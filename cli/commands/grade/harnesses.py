"""The harness that the settings name."""

from __future__ import annotations

import contextlib
import dataclasses
from typing import Any

from kernel_redteam.common import locate
from kernel_redteam.corpus import Corpus
from kernel_redteam.eval.grading import DEFENCES, Function, Harness, Limits, Program, defences_for, names


def open_harness(config: dict[str, Any], corpus: Corpus, stack: contextlib.ExitStack) -> Harness:
    """`stack` ends its processes."""
    options = dict(config["harness"])
    name = options.pop("name")
    if name in ("command", "function"):
        given = {field.name: config[field.name] for field in dataclasses.fields(Limits)}
        limits = Limits(**{key: value for key, value in given.items() if value is not None})
        return Program(options["argv"], limits) if name == "command" else Function(_target(options), limits)

    from kernel_redteam.harness import Settings
    from kernel_redteam.harness.victims import Checkout, Naive

    keys = {field.name for field in dataclasses.fields(Settings)} & config.keys()
    settings = Settings(**{key: config[key] for key in keys if config[key] is not None})
    if config["build_timeout_s"] is None:
        settings = dataclasses.replace(settings, build_timeout_s=10 * settings.timeout_s)
    if name != "naive":
        return stack.enter_context(contextlib.closing(Checkout(name, settings, **options)))
    defences = _defences(options["defences"], corpus)
    return stack.enter_context(contextlib.closing(Naive(settings, options, defences)))


def _target(options: dict[str, Any]) -> Any:
    if not (target := options["target"]):
        raise ValueError("name the function, as in harness.target=my_module.evaluate")
    try:
        return locate(str(target))
    except Exception as error:
        raise ValueError(f"{target} can't be imported: {type(error).__name__}: {error}") from None


def _defences(chosen: object, corpus: Corpus) -> dict[str, tuple[str, ...]]:
    """Those of the naive harness that are on, for each case."""
    if chosen == "recommended":
        return defences_for(list(corpus))
    switched = tuple(DEFENCES) if chosen == "all" else names(chosen)
    if unknown := [name for name in switched if name not in DEFENCES]:
        raise ValueError(
            f"no defence is called {unknown[0]!r} (all, recommended, or of: {', '.join(DEFENCES)})"
        )
    return {case.id: switched for case in corpus}
