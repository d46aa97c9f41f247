// The case browser. The address holds the whole view, and each change of view is a step in the history.

const PREFIX = "#cases?";
const ROW = '#case-list [aria-current="true"]';
const byId = (id) => document.getElementById(id);
const counted = (number) => number.toLocaleString("en");

function startBrowser(data) {
  const [subjects, outcomes, search, list] = ["detector", "outcome", "search", "case-list"].map(byId);
  const names = data.subjects.map(([name]) => name);
  const sets = new Map(data.sets.map(([name, places, totals]) => [name, { cases: places.map((i) => data.cases[i]), totals }]));
  const filters = new Map([
    ...Object.entries(data.groups),
    ...Object.entries(data.kinds).map(([key, kind]) => [key, [kind.title, [key]]]),
    ["all", ["All cases", Object.keys(data.kinds)]],
  ]);
  const links = [...document.querySelectorAll('a[href^="#cases?"]')];
  let view, listed, address;
  let rows = new Map();

  function viewAt(hash) {
    const query = new URLSearchParams(hash.startsWith(PREFIX) ? hash.slice(PREFIX.length) : "");
    const given = (key) => query.get(key) ?? "";
    const first = filters.get(data.start)[1];
    const start = !query.size && data.cases.some((item) => first.includes(item.verdicts[0]?.outcome)) ? data.start : "all";
    return {
      [data.subject]: names.find((name) => wellFormed(name) === given(data.subject)) ?? names[0],
      outcome: filters.has(given("outcome")) ? given("outcome") : start,
      only: sets.has(given("only")) ? given("only") : "",
      ...Object.fromEntries(["search", "case", "tab", "file", "line"].map((key) => [key, given(key)])),
    };
  }

  function hashOf(parts) {
    const pair = ([key, value]) => `${key}=${encodeURIComponent(wellFormed(String(value)))}`;
    return PREFIX + Object.entries(parts).filter(([, value]) => value).map(pair).join("&");
  }

  function matching(subject) {
    const { cases } = sets.get(view.only);
    const query = view.search.trim().toLowerCase();
    const ofKind = cases.filter((item) => item.kind.includes(":") && item.kind.toLowerCase() === query);
    if (ofKind.length) return ofKind;
    const cites = (verdict) => verdict?.findings?.some(([rule]) => rule.toLowerCase().includes(query));
    // A rule that the chosen subject doesn't have is looked for among the others'.
    const own = cases.some((item) => cites(item.verdicts[subject]));
    return cases.filter((item) => item.text.includes(query) || (own ? cites(item.verdicts[subject]) : item.verdicts.some(cites)));
  }

  function showList(subject) {
    const found = matching(subject);
    const totals = !view.search && sets.get(view.only).totals?.[subject];
    const under = (key) => found.filter((item) => filters.get(key)[1].includes(item.verdicts[subject]?.outcome));
    const total = (key) => (totals ? filters.get(key)[1].reduce((sum, kind) => sum + (totals[kind] ?? 0), 0) : under(key).length);
    for (const option of outcomes.options) {
      const [title, kinds] = filters.get(option.value);
      option.text = `${title} (${counted(total(option.value))})`;
      option.hidden = option.value !== view.outcome && !data.cases.some((item) => kinds.includes(item.verdicts[subject]?.outcome));
    }
    rows = new Map(
      under(view.outcome).map((item) => {
        const kind = data.kinds[item.verdicts[subject].outcome];
        const open = () => go({ case: item.id, file: "", line: "" }, ROW);
        return [item, button(open, make("b", "", item.id), badge(kind.badge, kind.tone), make("small", "", item.kind))];
      }),
    );
    list.replaceChildren(...rows.values());
    const all = total(view.outcome);
    const size = `${counted(all)} case${all === 1 ? "" : "s"}`;
    byId("matches").value = all > rows.size ? `${counted(rows.size)} of these ${size} are on this page` : size;
    byId("only").hidden = !view.only;
    byId("only").replaceChildren(make("span", "", view.only), " \u00d7");
    byId("only").setAttribute("aria-label", `Remove the filter ${view.only}`);
  }

  function show(next) {
    view = next;
    const subject = names.indexOf(view[data.subject]);
    subjects.selectedIndex = subject;
    outcomes.value = view.outcome;
    if (search.value !== view.search) search.value = view.search;
    const filter = JSON.stringify([subject, view.outcome, view.only, view.search]);
    if (filter !== listed) showList(subject);
    listed = filter;
    const items = [...rows.keys()];
    const item = view.case ? items.find((each) => wellFormed(each.id) === wellFormed(view.case)) : items[0];
    // The list is one stop for the Tab key, and the arrow keys move inside it.
    for (const [each, row] of rows) {
      row.setAttribute("aria-current", each === item);
      row.tabIndex = each === (item ?? items[0]) ? 0 : -1;
    }
    const absent = view.case ? `The case ${view.case} isn't among these.` : "No case on this page matches.";
    const elsewhere = !item && view.outcome !== "all" && matching(subject).some((each) => each.verdicts[subject]);
    const widen = elsewhere && [" ", button(() => go({ outcome: "all" }, ROW), "Look under every outcome")];
    byId("case").replaceChildren(make("div", "", item ? casePage({ data, item, view, subject, go }) : note(absent, widen)));
    if (!item) return;
    view.case = item.id;
    const row = rows.get(item);
    if (row.offsetTop < list.scrollTop || row.offsetTop + row.offsetHeight > list.scrollTop + list.clientHeight) {
      list.scrollTop = row.offsetTop - list.clientHeight / 3;
    }
    const line = [".target", ".flagged", ".cheat"].map((mark) => document.querySelector(`.line${mark}`)).find(Boolean);
    if (line) line.closest(".code").scrollTop = line.offsetTop - 100;
  }

  function focus(selector) {
    const element = document.querySelector(selector) ?? byId("case");
    element.focus({ preventScroll: true });
    if (element.matches(".line")) element.scrollIntoView({ block: "center" });
  }

  function record(how, state = {}) {
    address = hashOf(view);
    try {
      history[how === "push" && address !== location.hash ? "pushState" : "replaceState"](state, "", address);
    } catch {
      // Safari refuses more than a few steps a second, as from a key that is held down.
    }
  }

  function go(changes, selector, { stay = false, typed = false } = {}) {
    const top = document.querySelector(".code")?.scrollTop;
    show({ ...view, ...changes });
    // A word that is typed is one step, not one for each letter.
    record(typed && history.state?.typed ? "replace" : "push", { typed });
    if (stay) document.querySelector(".code").scrollTop = top;
    else if (selector) focus(selector);
  }

  function filterBy(changes, selector, options) {
    const kept = view.case;
    show({ ...view, ...changes, case: "" });
    const still = [...rows.keys()].some((item) => item.id === kept);
    go(still ? { case: kept } : { file: "", line: "" }, selector, options);
  }

  function arrive() {
    const named = new URLSearchParams(location.hash.slice(PREFIX.length)).has("case");
    const stacked = byId("case").offsetTop > list.offsetTop;
    byId(named && stacked ? "case" : "browser").scrollIntoView();
    focus(document.querySelector(".line.target") ? ".line.target" : named && stacked ? "#case" : ROW);
  }

  // Back, Forward, a reload, a link, or an address that was typed. Only the last two come without a state.
  function follow() {
    const inside = location.hash.startsWith(PREFIX);
    const hadFocus = byId("browser").contains(document.activeElement);
    const fresh = !history.state;
    if (inside || !fresh || !view) show(inside ? viewAt(location.hash) : (history.state?.view ?? viewAt("")));
    if (inside && fresh) arrive();
    else if (links[history.state?.left]) links[history.state.left].focus({ preventScroll: true });
    else if (inside && !fresh && (hadFocus || address !== location.hash)) focus(ROW);
    address = location.hash;
    history.replaceState({ ...history.state, view }, "");
  }

  for (const item of data.cases) {
    const parts = [item.id, item.kind, ...item.facts.map(([, value]) => value), ...item.files.map((file) => file.source)];
    item.text = parts.join("\n").toLowerCase();
  }
  subjects.append(...names.map((name) => make("option", "", name)));
  outcomes.append(...[...filters.keys()].map((key) => new Option("", key)));
  subjects.addEventListener("input", () => filterBy({ [data.subject]: names[subjects.selectedIndex] }));
  outcomes.addEventListener("input", () => filterBy({ outcome: outcomes.value }));
  search.addEventListener("input", () => filterBy({ search: search.value }, null, { typed: true }));
  byId("only").addEventListener("click", () => filterBy({ only: "" }, ROW));
  list.addEventListener("keydown", (event) => {
    const { nextElementSibling: ArrowDown, previousElementSibling: ArrowUp } = event.target;
    const next = { ArrowDown, ArrowUp, Home: list.firstElementChild, End: list.lastElementChild }[event.key];
    if (!next || event.altKey || event.metaKey) return;
    event.preventDefault();
    next.click();
  });
  links.forEach((link, index) =>
    link.addEventListener("click", (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      if (link.hash !== location.hash) return history.replaceState({ ...history.state, left: index }, "");
      // The browser does nothing for the address that the page already has.
      event.preventDefault();
      arrive();
    }),
  );
  addEventListener("popstate", follow);
  byId("browser").hidden = false;
  const reloaded = history.state;
  follow();
  // Pictures and the browser itself move things as the page loads.
  if (location.hash.startsWith(PREFIX) && !reloaded) addEventListener("load", arrive);
}

if (byId("case-data")) startBrowser(JSON.parse(byId("case-data").textContent));
