// Differences between two listings, or between a graph before and after a pass.

// Rows of [mark, line], by the longest common subsequence of the lines' keys.
function difference(left, right, keyOf = (line) => line) {
  const [a, b] = [left.map(keyOf), right.map(keyOf)];
  // Long texts are aligned a window at a time, since the table grows with the square of its side.
  const WINDOW = 1500;
  const rows = [];
  let [i, j] = [0, 0];
  while (i < a.length || j < b.length) {
    while (i < a.length && a[i] === b[j]) rows.push([" ", left[i++], j++]);
    const [top, first] = [i, j];
    const [height, width] = [Math.min(WINDOW, a.length - i), Math.min(WINDOW, b.length - j)];
    const common = Array.from({ length: height + 1 }, () => new Uint16Array(width + 1));
    for (let y = height - 1; y >= 0; y--) {
      for (let x = width - 1; x >= 0; x--)
        common[y][x] = a[top + y] === b[first + x] ? common[y + 1][x + 1] + 1 : Math.max(common[y + 1][x], common[y][x + 1]);
    }
    while ((i < a.length || j < b.length) && i - top < WINDOW / 2 && j - first < WINDOW / 2) {
      const [y, x] = [i - top, j - first];
      if (i < a.length && a[i] === b[j]) rows.push([" ", left[i++], j++]);
      else if (i < a.length && (j === b.length || common[y + 1][x] >= common[y][x + 1])) rows.push(["-", left[i++]]);
      else rows.push(["+", right[j++]]);
    }
  }
  return rows;
}

// The functions of a sampled listing. `code` is a hash of all of a function's instructions.
function functionsIn(listing) {
  return listing.trimEnd().split("\n\n").map((text) => {
    const [heading, ...lines] = text.split("\n");
    const [, name, share, code] = heading.match(/^; (.*): (\d+)% of \d+ samples, code (\w+)$/) ?? [null, heading, 100, text];
    return { name, share: +share, code, lines: lines.filter((line) => line.length > 17 && !line.startsWith(";")).map((line) => line.slice(17)) };
  });
}

// Samples decide only which functions and which parts of them are listed, so they must not count.
function assemblyDifference(left, right) {
  // A function with a smaller share may be missing from a listing by chance.
  const CERTAIN_SHARE = 15;
  const [a, b] = [functionsIn(left), functionsIn(right)];
  const isIn = (others) => (one) => others.some((other) => other.code === one.code);
  const own = (functions, others) => functions.filter((one) => !isIn(others)(one) && one.share >= CERTAIN_SHARE)
    .sort((one, other) => one.name.localeCompare(other.name)).flatMap((one) => [`; ${one.name}`, ...one.lines]);
  return [...a.filter(isIn(b)).map((one) => [" ", `; ${one.name} is the same in both`]), ...difference(own(a, b), own(b, a))];
}

function differenceView(rows, languageOf) {
  const CONTEXT = 3;
  const isNear = (i) => rows.length < 200 || rows.slice(Math.max(0, i - CONTEXT), i + CONTEXT + 1).some(([mark]) => mark !== " ");
  const shown = rows.flatMap((row, i) => (isNear(i) ? [row] : i === 0 || isNear(i - 1) ? [[" ", "…"]] : []));
  return html("pre", { class: "code", tabindex: 0, "data-key": "code", "aria-label": "Difference" },
    shown.slice(0, MOST_LINES).map(([mark, line]) =>
      html("div", { class: { "-": "removed", "+": "added", " ": "" }[mark] }, `${mark} `, painted(line, languageOf(mark)))),
    shown.length > MOST_LINES ? `… ${shown.length - MOST_LINES} more lines` : []);
}

function differenceContents(views) {
  if (!views.every((view) => view.engine)) return [note("Pick an engine in each pane.")];
  const [left, right] = views.map((view) => view.code.get(view.language));
  const name = (view) => `${selectorOf(view.engine.name, view.engine.knobs)} (${view.language})`;
  const rows = views.every((view) => view.language === "asm") ? assemblyDifference(left, right) : difference(linesOf(left), linesOf(right));
  const changed = rows.filter(([mark]) => mark !== " ").length;
  return [
    html("div", { class: "top" }, html("span", { class: "removed" }, `− ${name(views[0])}`), html("span", { class: "added" }, `+ ${name(views[1])}`),
      html("span", { class: "faint" }, changed ? `${changed} line(s) differ` : "They are the same.")),
    differenceView(rows, (mark) => views[mark === "+" ? 1 : 0].language),
  ];
}

// `pick` has the number of the `pass`, and which `side` of it to show.
function passContents(backend, pick, update) {
  const stages = backend?.rewritten ?? [];
  if (!stages.length) return [note("No pass changes this graph.")];
  const at = stages[pick.pass] && pick.pass > 0 ? pick.pass : 1;
  const choose = (change, pressed, label) =>
    html("button", { "aria-pressed": pressed, "data-key": JSON.stringify(change), click: () => update(change) }, label);
  const [before, after] = [stages[at - 1], stages[at]].map((stage) => stage.graph.trimEnd().split("\n"));
  const whole = { before, after }[pick.side];
  return [
    html("h2", {}, `The passes that change the graph on ${backendLabel(backend)}`),
    html("div", { class: "row" }, stages.slice(1).map((stage, i) => choose({ pass: i + 1 }, i + 1 === at, `${i + 1}. ${stage.pass}`))),
    html("h2", {}, "A value is named after its op and its line"),
    html("div", { class: "row" }, ["changes", "before", "after"].map((side) => choose({ side }, side === (whole ? pick.side : "changes"), side))),
    whole ? html("pre", { class: "code", tabindex: 0, "data-key": "code" }, whole.join("\n")) : differenceView(difference(before, after), () => "graph"),
  ];
}
