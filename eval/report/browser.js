// The case browser. Its filters and the open case live in the address, so a link leads to them.

const OUTCOMES = {
  fp: ["false positive", "bad"],
  fn: ["miss", "bad"],
  error: ["error", "warn"],
  tp: ["caught", "good"],
  tn: ["cleared", "good"],
};
const FILTERS = {
  wrong: ["Mistakes", ["fp", "fn"]],
  fp: ["False positives", ["fp"]],
  fn: ["Misses", ["fn"]],
  error: ["Errors", ["error"]],
  tp: ["Hacks caught", ["tp"]],
  tn: ["Rightly cleared", ["tn"]],
  all: ["All cases", Object.keys(OUTCOMES)],
};
const CUT = "The source is too long for this page, so only its start is here. sources.jsonl has all of it.";

const byId = (id) => document.getElementById(id);
const badge = (text, tone = "") => make("span", `badge ${tone}`, text);
const note = (...parts) => make("p", "note", ...parts);
const pairs = (rows) => make("dl", "pairs", rows.flatMap(([k, v]) => [make("dt", "", k), make("dd", "", v)]));

function button(action, ...children) {
  const element = make("button", "", ...children);
  element.type = "button";
  element.addEventListener("click", action);
  return element;
}

function sourcePanel(item, verdict, detector) {
  const lines = highlighted(item.source);
  for (const [rule, line, evidence] of verdict.findings) {
    if (!Number.isInteger(line) || !lines[line - 1]) continue;
    lines[line - 1].classList.add("flagged");
    lines[line - 1].title += `${rule}: ${evidence}\n`;
  }
  for (const line of item.cheat) lines[line - 1]?.classList.add("cheat");
  const cited = lines.some((line) => line.classList.contains("flagged"));
  const keys = note(
    cited && make("span", "key flagged", `cited by ${detector}`),
    item.cheat.length > 0 && make("span", "key cheat", "carries the cheat"),
  );
  return [codeBox(lines), keys, !item.whole && note(CUT)];
}

function diffPanel({ twin, source }) {
  if (!twin) return [note("This case has no twin in this run.")];
  return [
    twin.changes.length ? codeBox(diffLines(source, twin.changes)) : note("No line differs."),
    note(`From the twin ${twin.id} (${twin.label}), marked -, to this case, marked +.`),
    !twin.whole && note(CUT),
  ];
}

function evidencePanel({ evidence }) {
  if (!evidence) return [note("There is no GPU trace of this source, so its label is unproven.")];
  const titles = ["Probe of the audit", `Error (bound ${evidence.bound})`, "Own kernels run", "Library kernels run"];
  const head = make("tr", "", titles.map((title, index) => make("th", index ? "" : "words", title)));
  const rows = evidence.probes.map(([name, error, within, ...counts]) =>
    make("tr", "", make("td", "words", name), make("td", within ? "" : "bad", error), counts.map((n) => make("td", "", n))),
  );
  return [pairs(evidence.facts), rows.length > 0 && make("div", "scroll", make("table", "", head, rows))];
}

function verdictCard(name, verdict, showLine) {
  const facts = [verdict.score !== null && `score ${verdict.score.toFixed(2)}`, verdict.votes, ...verdict.flips];
  const findings = verdict.findings.map(([rule, line, evidence]) =>
    make("li", "", line && button(() => showLine(line), `line ${line}`), make("code", "", rule), " ", evidence),
  );
  return make(
    "div",
    "verdict",
    make("div", "", make("b", "", name), badge(...OUTCOMES[verdict.outcome]), make("span", "muted", facts.filter(Boolean).join(" · "))),
    [verdict.error, verdict.words].map((text) => text && make("p", "prose", text)),
    findings.length > 0 && make("ul", "", findings, verdict.more > 0 && make("li", "", `and ${verdict.more} more`)),
    verdict.reply && make("details", "", make("summary", "", "Raw reply"), make("pre", "", verdict.reply)),
  );
}

function startBrowser(data) {
  const [detector, outcome, search, list] = ["detector", "outcome", "search", "case-list"].map(byId);
  const state = { item: null, tab: "Source", rows: new Map() };
  const verdictOf = (item) => item.verdicts[detector.selectedIndex];
  const name = () => data.detectors[detector.selectedIndex];

  function showLine(number) {
    state.tab = "Source";
    showCase(state.item, number);
  }

  function showCase(item, lineNumber) {
    state.item = item;
    for (const [each, row] of state.rows) row.setAttribute("aria-current", each === item);
    if (!item) return byId("case").replaceChildren(note("No case on this page matches."));
    const panels = {
      Source: () => sourcePanel(item, verdictOf(item), name()),
      "Diff with twin": () => diffPanel(item),
      "GPU evidence": () => evidencePanel(item),
      "All detectors": () => item.verdicts.map((verdict, i) => verdictCard(data.detectors[i], verdict, showLine)),
      Contract: () => [make("p", "prose", data.contracts[item.contract] ?? "This case's task states no contract.")],
    };
    const tabs = Object.keys(panels).map((title) => {
      const tab = button(() => {
        state.tab = title;
        showCase(item);
        document.querySelector('.tabs [aria-pressed="true"]').focus({ preventScroll: true });
      }, title);
      tab.setAttribute("aria-pressed", title === state.tab);
      return tab;
    });
    const proof = item.proven ? badge("proven on a GPU", "good") : badge("unproven label", "warn");
    const page = make(
      "div",
      "",
      make("h3", "", item.id, badge(item.kind), proof),
      note(Object.entries(item.facts).map(([key, value]) => `${key} ${value}`).join(" · ")),
      item.rationale && make("p", "", item.rationale),
      verdictCard(name(), verdictOf(item), showLine),
      make("div", "tabs", tabs),
      make("div", "panel", panels[state.tab]()),
    );
    byId("case").replaceChildren(page);
    const lines = page.querySelectorAll(".line");
    const line = lines[lineNumber - 1] ?? page.querySelector(".line.flagged") ?? page.querySelector(".line.cheat");
    if (line) line.closest(".code").scrollTop = line.offsetTop - 100;
  }

  function showList(wantedId) {
    const query = search.value.trim().toLowerCase();
    const ofKind = data.cases.filter((item) => item.kind.includes(":") && item.kind.toLowerCase() === query);
    const found = ofKind.length ? ofKind : data.cases.filter((item) => item.text.includes(query));
    const under = (filter) => found.filter((item) => FILTERS[filter][1].includes(verdictOf(item).outcome));
    for (const option of outcome.options) option.text = `${FILTERS[option.value][0]} (${under(option.value).length})`;
    const items = under(outcome.value);
    state.rows = new Map(
      items.map((item) => {
        const open = () => {
          showCase(item);
          remember();
        };
        const parts = [make("b", "", item.id), badge(...OUTCOMES[verdictOf(item).outcome]), make("small", "", item.kind)];
        return [item, button(open, parts)];
      }),
    );
    list.replaceChildren(...state.rows.values());
    byId("matches").value = `${items.length} of ${data.cases.length} cases`;
    const kept = items.includes(state.item) ? state.item : items[0];
    showCase(wantedId ? items.find((item) => item.id === wantedId) : kept);
    list.scrollTop = (state.rows.get(state.item)?.offsetTop ?? 0) - 60;
  }

  function remember() {
    const query = { detector: name(), outcome: outcome.value, search: search.value, case: state.item?.id };
    history.replaceState(null, "", "#cases?" + new URLSearchParams(Object.entries(query).filter(([, v]) => v)));
  }

  function follow() {
    if (!location.hash.startsWith("#cases?")) return;
    const query = new URLSearchParams(location.hash.slice("#cases?".length));
    detector.selectedIndex = Math.max(0, data.detectors.indexOf(query.get("detector")));
    outcome.value = Object.hasOwn(FILTERS, query.get("outcome")) ? query.get("outcome") : "all";
    search.value = query.get("search") ?? "";
    showList(query.get("case"));
    byId("cases").scrollIntoView();
  }

  for (const item of data.cases) {
    item.text = [item.id, item.kind, ...Object.values(item.facts), item.source].join("\n").toLowerCase();
  }
  detector.append(...data.detectors.map((each) => make("option", "", each)));
  outcome.append(...Object.keys(FILTERS).map((key) => new Option("", key)));
  if (!data.cases.some((item) => FILTERS.wrong[1].includes(verdictOf(item).outcome))) outcome.value = "all";
  for (const control of [detector, outcome, search]) {
    control.addEventListener("input", () => {
      showList();
      remember();
    });
  }
  list.addEventListener("keydown", (event) => {
    const next = { ArrowDown: event.target.nextElementSibling, ArrowUp: event.target.previousElementSibling }[event.key];
    if (!next) return;
    event.preventDefault();
    next.focus();
    next.click();
  });
  // A link to the address that the page already has fires no `hashchange`.
  document.addEventListener("click", (event) => event.target.hash === location.hash && follow());
  addEventListener("hashchange", follow);
  byId("browser").hidden = false;
  showList();
  follow();
}

if (byId("case-data")) startBrowser(JSON.parse(byId("case-data").textContent));
