"use strict";
// Sources and diffs as elements. Text reaches the page only through `make`, and so only as text nodes.

const HIDDEN = /[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]/gu;
const spelt = (char) => "\\u" + char.charCodeAt(0).toString(16).padStart(4, "0");
// As Python writes a lone surrogate into an address.
const wellFormed = (text) => text.replace(/[\ud800-\udfff]/gu, "?");

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  for (const child of children.flat()) {
    if (child instanceof Node) element.append(child);
    else if (child || child === 0) element.append(String(child).replace(HIDDEN, spelt));
  }
  return element;
}

// Highlighted here, one case at a time: Pygments on every source would add seconds to each run.
function lexer(comment, string, keywords) {
  const kinds = {
    comment,
    string,
    decorator: /^[ \t]*@[\w.]+/,
    keyword: new RegExp(`\\b(?:${keywords.split(" ").join("|")})\\b`),
    number: /\b\d[\w.]*/,
    call: /\b\w+(?=\()/,
    plain: /\w+/,
  };
  return new RegExp(Object.entries(kinds).map(([kind, p]) => `(?<${kind}>${p.source})`).join("|"), "gm");
}

const PYTHON = lexer(
  /#.*/,
  /"""[^]*?(?:"""|$(?![^]))|'''[^]*?(?:'''|$(?![^]))|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?/,
  "and as assert async await break class continue def del elif else except False finally for from global " +
    "if import in is lambda None nonlocal not or pass raise return True try while with yield",
);
const CUDA = lexer(
  /\/\/.*|\/\*[^]*?(?:\*\/|$(?![^]))/,
  /"(?:\\.|[^"\\\n])*"?/,
  "__device__ __forceinline__ __global__ __host__ __restrict__ __shared__ auto bool break case char class " +
    "const constexpr continue do double else extern false float for half if inline int int64_t long " +
    "namespace return size_t static struct switch template true typename unsigned using void while",
);

function* tokens(text, pattern = PYTHON) {
  let done = 0;
  for (const match of text.matchAll(pattern)) {
    const kind = Object.keys(match.groups).find((name) => match.groups[name] !== undefined);
    if (kind === "plain") continue;
    yield ["", text.slice(done, match.index)];
    done = match.index + match[0].length;
    if (pattern === PYTHON && /^("""|''')/.test(match[0]) && /__global__|__device__|#include/.test(match[0])) {
      yield [kind, match[0].slice(0, 3)];
      yield* tokens(match[0].slice(3, -3), CUDA);
      yield [kind, match[0].slice(-3)];
    } else yield [kind, match[0]];
  }
  yield ["", text.slice(done)];
}

function codeLine(number, className, ...children) {
  const line = make("div", `line ${className}`, ...children);
  line.dataset.number = number;
  return line;
}

function highlighted(source, name) {
  const lines = [codeLine(1, "")];
  for (const [kind, text] of tokens(source, name && !name.endsWith(".py") ? CUDA : PYTHON)) {
    text.split("\n").forEach((part, index) => {
      if (index) lines.push(codeLine(lines.length + 1, ""));
      if (part) lines.at(-1).append(make("span", kind, part));
    });
  }
  return lines;
}

function codeBox(lines) {
  const box = make("div", "code", make("div", "", lines));
  box.tabIndex = 0;
  return box;
}

function diffLines({ source, name, changes }) {
  const CONTEXT = 3;
  const own = highlighted(source, name);
  const lines = [];
  let done = 0;
  const unchanged = (end, before, after) => {
    const hidden = end - done - before - after;
    if (hidden < 2) lines.push(...own.slice(done, end));
    else {
      const gap = codeLine("", "gap", `${hidden} unchanged lines`);
      lines.push(...own.slice(done, done + before), gap, ...own.slice(end - after, end));
    }
  };
  for (const [first, theirs, start, end] of changes) {
    unchanged(start, lines.length ? CONTEXT : 0, CONTEXT);
    theirs.forEach((text, index) => lines.push(codeLine(`- ${first + index + 1}`, "removed", text)));
    for (const line of own.slice(start, end)) {
      line.classList.add("added");
      line.dataset.number = `+ ${line.dataset.number}`;
      lines.push(line);
    }
    done = end;
  }
  unchanged(own.length, CONTEXT, 0);
  return lines;
}
