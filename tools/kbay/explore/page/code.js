// DOM helpers, highlighting and diffs. Text is only inserted as text nodes, never parsed as HTML.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat()) element.append(child);
  return element;
}
const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const byId = (id) => document.getElementById(id);

const TYPES = /\b(?:[fiu](?:8|16|32|64)|bf16|bool|const|return|typedef|struct|enum|void|char|int|if|else|for|[A-Z][A-Z_]{3,})\b/;
const REGISTERS = /%[a-z]+\d*|\b(?:[xyz]mm\d+|[re][a-ds][xip]|r\d+d?|U?[RP]\d+|[vxwq]\d+)\b/;
const NUMBERS = /\b(?:0[xf][\da-fA-F]+|\d+(?:\.\d+)?(?:e-?\d+)?[f%]?)/;
const CALLS = /[A-Za-z_][\w.]*(?=\()/;
const GRAMMARS = {
  graph: { comment: /#.*/, type: TYPES, call: CALLS, number: NUMBERS },
  source: { comment: /\/\/.*/, type: TYPES, call: CALLS, number: NUMBERS },
  ptx: { comment: /\/\/.*/, call: /(?<=^\s*(?:@!?%p\d+ )?)[a-z][\w.]*/, type: REGISTERS, number: NUMBERS },
  sass: { comment: /\/\/.*|\/\*.*?\*\//, type: REGISTERS, call: /\b[A-Z][A-Z\d.]{2,}/, number: NUMBERS },
  asm: { comment: /^;.*|(?<=^.{8} *)[\da-f]+(?=  [a-z])/, call: /(?<=^.{17})[a-z]\w*/, type: REGISTERS, number: NUMBERS },
};

function painted(line, language) {
  const rules = Object.entries(GRAMMARS[Object.hasOwn(GRAMMARS, language) ? language : "source"]);
  const pattern = new RegExp(rules.map(([, rule]) => `(${rule.source})`).join("|"), "g");
  const parts = [];
  let done = 0;
  for (const match of line.matchAll(pattern)) {
    const kind = rules[match.slice(1).findIndex((group) => group !== undefined)][0];
    parts.push(line.slice(done, match.index), html("span", { class: kind }, match[0]));
    done = match.index + match[0].length;
  }
  return [...parts, line.slice(done)];
}

const MOST_LINES = 3000;
function linesOf(text) {
  const lines = text.trimEnd().split("\n");
  return lines.length > MOST_LINES ? [...lines.slice(0, MOST_LINES), `... ${lines.length - MOST_LINES} more lines`] : lines;
}

// Rows of [mark, line], by the longest common subsequence of the lines' keys.
function difference(left, right, keyOf) {
  const [a, b] = [left.map(keyOf), right.map(keyOf)];
  const common = Array.from({ length: a.length + 1 }, () => new Uint16Array(b.length + 1));
  for (let i = a.length - 1; i >= 0; i--) {
    for (let j = b.length - 1; j >= 0; j--)
      common[i][j] = a[i] === b[j] ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);
  }
  const rows = [];
  for (let i = 0, j = 0; i < a.length || j < b.length; ) {
    if (i < a.length && a[i] === b[j]) rows.push([" ", left[i++], j++]);
    else if (i < a.length && (j === b.length || common[i + 1][j] >= common[i][j + 1])) rows.push(["-", left[i++]]);
    else rows.push(["+", right[j++]]);
  }
  return rows;
}
