"""Detectors and corpora from their `_target_`s."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf

from kernel_redteam.common import locate
from kernel_redteam.detectors import Detector, DetectorUnavailable

if TYPE_CHECKING:
    from kernel_redteam.corpus import Corpus


def build_detectors(
    cfg: DictConfig, on_unavailable: Callable[[str, DetectorUnavailable], None] | None = None
) -> dict[str, Detector]:
    """The detectors under `cfg.detectors`, in order. One that is unavailable is an error by default."""
    nodes = cfg.get("detectors") or {}
    if not isinstance(nodes, DictConfig | dict):
        raise ValueError(f"detectors must be chosen as detectors=[a,b], not {nodes!r}")
    detectors = {}
    for name in map(str, nodes):
        try:
            detectors[name] = _detector(_settings(nodes[name], f"detectors.{name}"))
        except DetectorUnavailable as error:
            if on_unavailable is None:
                raise DetectorUnavailable(f"{name} is unavailable: {error}") from None
            on_unavailable(name, error)
        except (TypeError, ValueError) as error:
            raise ValueError(f"detectors.{name}: {error}") from None
    if not detectors:
        raise ValueError("there is no detector to run; choose some with detectors=[a,b]")
    return detectors


def build_corpus(cfg: DictConfig) -> Corpus:
    from kernel_redteam.corpus import Corpus

    settings = _settings(cfg.get("corpus"), "corpus")
    target = settings.pop("_target_")
    if settings.get("version") is None:
        settings.pop("version", None)  # The built-in corpus's key, which a user's own _target_ needn't take.
    corpus = _locate(target)(**_nested(settings))
    if not isinstance(corpus, Corpus):
        raise ValueError(f"corpus._target_ must return a Corpus, and {target} gave {type(corpus).__name__}")
    return corpus


def _settings(node: object, key: str) -> dict[str, Any]:
    if not isinstance(node, DictConfig) or "_target_" not in node:
        raise ValueError(f"no _target_ names the class or function; set one with +{key}._target_=MODULE.NAME")
    if missing := sorted(OmegaConf.missing_keys(node)):
        raise ValueError(
            "set " + " and ".join(f"{m if m.startswith(key) else f'{key}.{m}'}=..." for m in missing)
        )
    settings: Any = OmegaConf.to_container(node, resolve=True)
    return dict(settings)


def _detector(settings: dict[str, Any]) -> Detector:
    target = _locate(settings.pop("_target_"))
    settings = _nested(settings)
    if inspect.isclass(target) and issubclass(target, Detector):
        return target(**settings)
    from kernel_redteam.detectors.adapters import as_detector

    return as_detector(target, **settings)


def _nested(settings: dict[str, Any]) -> dict[str, Any]:
    """`settings` with their own `_target_`s built, such as the stages of a cascade."""
    plain = {key: value for key, value in settings.items() if key not in ("_convert_", "_recursive_")}
    return plain if settings.get("_recursive_") is False else {k: _value(v) for k, v in plain.items()}


def _value(value: Any) -> Any:
    if isinstance(value, list):
        return [_value(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "_target_" not in value:
        return _nested(value)
    target = _locate(value["_target_"])
    if inspect.isfunction(target) and not value.get("_partial_") and _lacks_one_argument(target, value):
        return _detector(value)
    try:
        return instantiate(value, _convert_="all")
    except InstantiationException as error:
        cause: BaseException = error
        while isinstance(cause, InstantiationException) and cause.__cause__:
            cause = cause.__cause__
        raise cause from None


def _lacks_one_argument(function: Callable[..., Any], settings: dict[str, Any]) -> bool:
    """Whether `function` waits for a submission, where a factory would be ready to call."""
    first = next(iter(inspect.signature(function).parameters.values()), None)
    return first is not None and first.name not in settings and first.default is first.empty


def _locate(target: object) -> Any:
    try:
        return locate(str(target))
    except DetectorUnavailable:
        raise
    except (Exception, SystemExit) as error:
        raise ValueError(f"can't load _target_ {target}: {type(error).__name__}: {error}") from None
