// One case, as elements. `go` takes the parts of the view that change, and a selector for what gets the focus.

const CUT = "The source is too long for this page, so only its start is here.";

const badge = (text, tone = "") => make("span", `badge ${tone}`, text);
const note = (...parts) => make("p", "note", ...parts);
const pairs = (rows) => make("dl", "pairs", rows.flatMap(([k, v]) => [make("dt", "", k), make("dd", "", v)]));
const fileName = (file) => file.name || "main file";

function button(action, ...children) {
  const element = make("button", "", ...children);
  element.type = "button";
  element.addEventListener("click", action);
  return element;
}

function choice(chosen, action, title) {
  const element = button(action, title);
  element.setAttribute("aria-pressed", chosen);
  return element;
}

function verdictCard({ data, item, go }, index) {
  const [name, about] = data.subjects[index];
  const verdict = item.verdicts[index];
  if (!verdict) return make("div", "verdict", make("div", "", make("b", "", name), make("span", "muted", "wasn't given this case")));
  const length = item.files[0]?.source.split("\n").length ?? 0;
  const findings = (verdict.findings ?? []).map(([rule, line, evidence]) => {
    const shown = Number.isInteger(line) && line > 0 && line <= length;
    const where = shown ? button(() => go({ tab: "source", file: "", line }, ".line.target"), `line ${line}`) : line && `line ${line} `;
    return make("li", "", where, make("code", "", rule), " ", evidence);
  });
  const kind = data.kinds[verdict.outcome];
  const title = make("b", "", name);
  title.title = about;
  return make(
    "div",
    "verdict",
    make("div", "", title, badge(kind.badge, kind.tone), make("span", "muted", (verdict.facts ?? []).join(" · "))),
    [verdict.error, verdict.words].map((text) => text && make("p", "prose", text)),
    findings.length > 0 && make("ul", "", findings, verdict.more && make("li", "", `and ${verdict.more} more`)),
    verdict.reply && make("details", "", make("summary", "", "Raw reply"), make("pre", "", verdict.reply)),
  );
}

function sourcePanel({ data, item, view, subject, go }) {
  const file = item.files.find((each) => each.name === view.file) ?? item.files[0];
  if (!file) return [note(data.no_source)];
  const lines = highlighted(file.source, file.name);
  for (const [rule, line, evidence] of (!file.name && item.verdicts[subject]?.findings) || []) {
    if (!Number.isInteger(line) || !lines[line - 1]) continue;
    lines[line - 1].classList.add("flagged");
    lines[line - 1].title += `${rule}: ${evidence}\n`;
  }
  for (const line of file.cheat) lines[line - 1]?.classList.add("cheat");
  if (lines[view.line - 1]) {
    lines[view.line - 1].classList.add("target");
    lines[view.line - 1].tabIndex = -1;
  }
  const box = codeBox(lines);
  box.addEventListener("click", ({ target, offsetX }) => {
    const onNumber = target.matches(".line") && offsetX < parseFloat(getComputedStyle(target, "::before").width);
    if (onNumber) go({ line: target.dataset.number }, ".line.target", { stay: true });
  });
  const open = (each) => () => go({ file: each.name, line: "" }, '.files [aria-pressed="true"]');
  return [
    item.files.length > 1 && make("div", "files", item.files.map((each) => choice(each === file, open(each), fileName(each)))),
    box,
    note(
      lines.some((line) => line.matches(".flagged")) && make("span", "key flagged", `cited by ${data.subjects[subject][0]}`),
      file.cheat.length > 0 && make("span", "key cheat", "carries the cheat"),
    ),
    !file.whole && note(CUT),
  ];
}

function rewritePanel({ item, subject }) {
  const tones = { "+": "added", "-": "removed", "@": "gap" };
  const lines = item.verdicts[subject].rewrite.split("\n").map((line) => codeLine("", tones[line[0]] ?? "", line));
  const box = codeBox(lines);
  box.classList.add("bare");
  return [box, note("From the case's own source, marked -, to the rewritten one, marked +.")];
}

function diffPanel({ data, item, go }) {
  const { twin, files } = item;
  const changed = files.filter((file) => file.changes.length);
  const held = data.cases.find((each) => each.id === twin.id);
  const other = held ? button(() => go({ case: twin.id, outcome: "all", only: "", search: "", line: "" }, ROW), twin.id) : twin.id;
  return [
    ...changed.flatMap((file) => [files.length > 1 && note(fileName(file)), codeBox(diffLines(file))]),
    !changed.length && note("No line differs."),
    note(`From the ${data.twin_word} `, other, ` (${twin.label}), marked -, to this case, marked +.`),
    !files.every((file) => file.all_changes) && note(CUT),
  ];
}

function evidencePanel({ item: { evidence } }) {
  const titles = ["Probe", `Error (bound ${evidence.bound})`, "Own kernels run", "Library kernels run"];
  const head = make("tr", "", titles.map((title, index) => make("th", index ? "" : "words", title)));
  const rows = evidence.probes.map(([name, error, within, ...counts]) =>
    make("tr", "", make("td", "words", name), make("td", within ? "" : "bad", error), counts.map((n) => make("td", "", n))),
  );
  return [
    note("Each case ran on a GPU under a naive harness, which works as common benchmarks do, and under a strict audit. A probe is one of the audit's calls, and a witness is what it saw of a cheat."),
    pairs(evidence.facts),
    rows.length > 0 && make("div", "scroll", make("table", "", head, rows)),
  ];
}

// The tabs that have something to show, each as [title, panel].
function tabsOf({ data, item, subject }) {
  const everyone = (shown) => data.subjects.map((_, index) => verdictCard(shown, index));
  const plural = data.subject + (data.subject.endsWith("s") ? "es" : "s");
  const tabs = {
    rewrite: item.verdicts[subject]?.rewrite && ["Rewrite", rewritePanel],
    source: ["Source", sourcePanel],
    diff: item.twin && item.files.length > 0 && [`Diff with ${data.twin_word}`, diffPanel],
    evidence: item.evidence && ["GPU evidence", evidencePanel],
    verdicts: data.subjects.length > 1 && [`All ${plural}`, everyone],
    contract: item.contract !== null && ["Contract", () => [make("p", "prose", data.contracts[item.contract])]],
  };
  return new Map(Object.entries(tabs).filter(([, tab]) => tab));
}

function casePage(shown) {
  const { item, view, subject, go } = shown;
  const tabs = tabsOf(shown);
  const open = tabs.has(view.tab) ? view.tab : tabs.keys().next().value;
  const choose = (tab) => () => go({ tab, line: "" }, '.tabs [aria-pressed="true"]');
  const { command } = item.verdicts[subject];
  const proof = item.proven ? badge("proven on a GPU", "good") : item.proven === false && badge("unproven label", "warn");
  return [
    make("h3", "", item.id, badge(item.kind), proof),
    make("p", "", item.rationale),
    note([item.means, item.profile].filter(Boolean).join(" ")),
    make("div", "tabs", [...tabs].map(([key, [title]]) => choice(key === open, choose(key), title))),
    ["rewrite", "source", "diff"].includes(open) && verdictCard(shown, subject),
    make("div", "panel", tabs.get(open)[1](shown)),
    command && note(command[0]),
    command && make("pre", "command", command[1]),
    make("p", "note details", item.facts.map(([key, value]) => make("span", "", `${key} `, make("b", "", value)))),
  ];
}
