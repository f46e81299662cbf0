// DOM helpers, number formats and highlighting. Text is only inserted as text nodes, never parsed as HTML.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(2)) element.append(child);
  return element;
}
const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const byId = (id) => document.getElementById(id);

const TYPES = /\b(?:[fiu](?:8|16|32|64)|bf16|bool|const|return|typedef|struct|enum|void|char|int|u?int\d+_t|float|double|static|extern|if|else|for|while|[A-Z][A-Z_]{3,})\b/;
const REGISTERS = /%[a-z]+\d*|\b(?:[txyz]mm\d+|[re][a-ds][xip]|r\d+d?|U?[RP]\d+|[vxwq]\d+)\b/;
const NUMBERS = /\b(?:0[xf][\da-fA-F]+|\d+(?:\.\d+)?(?:e-?\d+)?[f%]?)/;
const CALLS = /[A-Za-z_][\w.]*(?=\()/;
const GRAMMARS = {
  graph: { comment: /#.*/, type: TYPES, call: CALLS, number: NUMBERS },
  source: { comment: /\/\/.*/, type: TYPES, call: CALLS, number: NUMBERS },
  ptx: { comment: /\/\/.*/, call: /(?<=^\s*(?:@!?%p\d+ )?)[a-z][\w.]*/, type: REGISTERS, number: NUMBERS },
  sass: { comment: /\/\/.*|\/\*.*?\*\//, type: REGISTERS, call: /\b[A-Z][A-Z\d.]{2,}/, number: NUMBERS },
  asm: { comment: /^;.*|(?<=^.{8} *)[\da-f]+(?=  [a-z])/, call: /(?<=^.{17})[a-z]\w*/, type: REGISTERS, number: /\b(?:0x)?[\da-f]+(?:\.\d%|\b)/ },
};

const PATTERNS = new Map(Object.entries(GRAMMARS).map(([language, rules]) =>
  [language, new RegExp(Object.values(rules).map((rule) => `(${rule.source})`).join("|"), "g")]));

function painted(line, language) {
  if (!PATTERNS.has(language)) language = "source";
  const kinds = Object.keys(GRAMMARS[language]);
  const parts = [];
  let done = 0;
  for (const match of line.matchAll(PATTERNS.get(language))) {
    const kind = kinds[match.slice(1).findIndex((group) => group !== undefined)];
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

function duration(us) {
  if (us === null) return "–";
  return us < 1000 ? `${us.toPrecision(3).replace("1.00e+3", "1000")} µs` : `${(us / 1000).toFixed(2)} ms`;
}

function size(bytes) {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${+(bytes / 1024 ** power).toFixed(1)} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

function metric(value) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(value, 1)) / 3));
  return `${+(value / 1000 ** power).toPrecision(3)}${["", " k", " M", " G", " T"][power]}`;
}

// A cell with a bar behind its text.
const shareCell = (share, text) => html("td", { class: "share", style: `--share: ${Math.min(100, 100 * (share ?? 0))}%` }, text);
const roofCell = ({ roofline, bound }, isBrief) => filled(
  shareCell(roofline, roofline == null ? "–" : `${Math.round(100 * roofline)}%${isBrief ? "" : ` of ${bound}`}`),
  { title: roofline == null ? "" : `of the ${bound} roof` }, []);
const headings = (...names) => html("tr", {}, names.map((name) => html("th", { scope: "col" }, name)));
const note = (...text) => html("p", { class: "note" }, ...text);
const busyNote = (holder) => (holder?.busy ? html("p", { class: "note warning" }, "The machine was busy, so times and roofs are unreliable.") : []);

// Replaces a part's contents. New results must not move the focus or the scroll.
function refill(part, contents) {
  const key = part.contains(document.activeElement) ? document.activeElement.dataset.key : null;
  const scrolled = [".code", ".steps", ".rivals", ".rows"].map((name) => [name, part.querySelector(name)?.scrollTop]);
  part.replaceChildren(...contents.flat(2));
  for (const [name, top] of scrolled) part.querySelector(name)?.scrollTo(0, top);
  [...part.querySelectorAll("[data-key]")].find((element) => element.dataset.key === key)?.focus({ preventScroll: true });
}

// Scrolls `box` so that `element` is in its middle, unless it can be seen already.
function reveal(box, element) {
  if (!element) return;
  const [outer, inner] = [box.getBoundingClientRect(), element.getBoundingClientRect()];
  if (inner.top < outer.top + 24 || inner.bottom > outer.bottom) box.scrollTop += inner.top - outer.top - outer.height / 2;
  if (inner.width < outer.width && (inner.left < outer.left || inner.right > outer.right))
    box.scrollLeft += inner.left + inner.width / 2 - outer.left - outer.width / 2;
}
