"""Which cases a page holds, within limits that keep it small, and the address of each link to them."""

from __future__ import annotations

import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import asdict
from importlib.resources import files
from typing import Any
from urllib.parse import quote, urlencode

from markupsafe import Markup

from kernel_redteam.eval.page.browser.entries import entry
from kernel_redteam.eval.page.browser.model import Browser
from kernel_redteam.eval.page.text import Cases, visible

MAX_CASES = 1000
MAX_BYTES = 16_000_000


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


STYLE = _asset("browser.css")
SCRIPT = "".join(map(_asset, ("source.js", "panels.js", "browser.js")))


def embed(browser: Browser, links: Sequence[Cases]) -> tuple[dict[Cases, str], Markup]:
    """The address of each link that leads to a case, and the browser's part of the page."""
    if not browser.ids or not browser.outcomes:
        return {}, Markup("<p>There are no cases to show.</p>")
    links = list(dict.fromkeys(links))
    contracts: dict[str, int] = {}
    held = _hold(browser, links, contracts)
    places = {id_: place for place, id_ in enumerate(id_ for id_ in browser.ids if id_ in held)}
    sets: dict[str, Collection[str]] = {"": browser.ids}
    addresses = {
        link: _address(browser, link, _named(link, sets))
        for link in links
        if any(id_ in held for id_ in _members(browser, link))
    }
    whole = len(held) == len(browser.ids)
    data = {
        "subject": browser.subject,
        "subjects": [(name, browser.about.get(name, "")) for name in browser.outcomes],
        "kinds": {key: asdict(kind) for key, kind in browser.kinds.items()},
        "groups": browser.groups,
        "start": browser.start,
        "twin_word": browser.twin_word,
        "no_source": browser.no_source,
        "contracts": list(contracts),
        "sets": [
            (name, sorted(places[i] for i in ids if i in places), None if whole else _totals(browser, ids))
            for name, ids in sets.items()
        ],
        "cases": [held[id_] for id_ in places],
    }
    # No `<` is left in it, so nothing in it can end the element.
    text = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    notice = Markup("") if whole else Markup("<p>{}</p>").format(visible(_left_out(browser, held)))
    frame = Markup(_asset("browser.html")).format(subject=browser.subject.capitalize(), data=Markup(text))
    return addresses, notice + frame


def _members(browser: Browser, link: Cases) -> Iterator[str]:
    found = browser.outcomes.get(link.of or next(iter(browser.outcomes)), {})
    kinds = browser.kinds_of(link.outcome)
    ids = (link.case,) if link.case else found if link.ids is None else link.ids
    return (id_ for id_ in ids if found.get(id_) in kinds)


def _hold(browser: Browser, links: Sequence[Cases], contracts: dict[str, int]) -> dict[str, dict[str, Any]]:
    """First a case for each link that has none, in the page's order, then the most telling of the rest."""
    held: dict[str, dict[str, Any]] = {}
    known = set(browser.ids)
    pairs = [(one, other) for one, other in browser.twins.items() if {one, other} <= known and one != other]
    twins = {other: one for one, other in reversed(pairs) if browser.twin_word == "twin"} | dict(pairs)

    def for_links() -> Iterator[str]:
        for link in links:
            if not any(id_ in held for id_ in _members(browser, link)):
                yield from itertools.islice(_members(browser, link), 1)

    size = 0
    for id_ in itertools.chain(for_links(), _by_interest(browser), browser.ids):
        if id_ in held:
            continue
        found = entry(browser, id_, twins.get(id_), contracts)
        size += len(json.dumps(found))
        if held and size > MAX_BYTES:
            break
        held[id_] = found
        if len(held) == MAX_CASES:
            break
    return held


def _notable(browser: Browser, kind: str) -> bool:
    return browser.kinds[kind].tone in ("bad", "warn")


def _by_interest(browser: Browser) -> Iterable[str]:
    """Mistakes and errors first, taken in turn from each subject and outcome."""
    queues = defaultdict(list)
    for name, found in browser.outcomes.items():
        for id_, kind in found.items():
            queues[name, kind].append(id_)
    for notable in (True, False):
        chosen = [ids for (_, kind), ids in queues.items() if _notable(browser, kind) is notable]
        yield from (id_ for turn in itertools.zip_longest(*chosen) for id_ in turn if id_ is not None)


def _named(link: Cases, sets: dict[str, Collection[str]]) -> str:
    """The name under which the link's cases are in `sets`. Two different sets never share one."""
    if link.ids is None:
        return ""
    title = visible(link.only or "chosen cases")
    names = itertools.chain([title], (f"{title} ({number})" for number in itertools.count(2)))
    return next(n for n in names if (ids := sets.setdefault(n, link.ids)) is link.ids or ids == link.ids)


def _address(browser: Browser, link: Cases, only: str) -> str:
    view = {
        browser.subject: link.of,
        "outcome": link.outcome,
        "only": only,
        "case": link.case,
        "tab": link.tab,
    }
    return "cases?" + urlencode({k: v for k, v in view.items() if v}, quote_via=quote, errors="replace")


def _totals(browser: Browser, ids: Collection[str]) -> list[Counter[str]]:
    """For each subject, how many of these cases have each outcome, held or not."""
    return [Counter(filter(None, map(found.get, ids))) for found in browser.outcomes.values()]


def _left_out(browser: Browser, held: Collection[str]) -> str:
    notable = {
        id_ for found in browser.outcomes.values() for id_, kind in found.items() if _notable(browser, kind)
    }
    total = len(browser.ids)
    return (
        f"To keep this page small, the browser holds {len(held):,} of the {total:,} cases: one for each "
        f"link, then mistakes first. Of the {total - len(held):,} left out, "
        f"{len(notable.difference(held)):,} have a mistake or an error. Every figure above counts all cases. "
        f"{browser.rest}"
    )
