// The kernel's results, and its code with each source line in a colour of its own.

const lineColour = (line) => `--step: hsl(${(line * 67) % 360} 75% 52%)`;
// The markers by which each kind of listing gives the source line of what follows.
const LINE_MARKERS = { asm: /^; line (\d+)$/, ptx: /^\s*\.loc\s+1 (\d+)/, sass: /^\s*\/\/## File ".*kernel\.cu", line (\d+)/ };
const OTHER_MARKERS = /^\s*(\.loc\s|\/\/## File)/;
const FUNCTION_STARTS = /^(;|\.|\/\/-|\})/;

// Rows of {text, line}, without the markers.
function linkedRows(listing, language) {
  let line = 0;
  return linesOf(listing ?? "").flatMap((text) => {
    const marked = LINE_MARKERS[language] && text.match(LINE_MARKERS[language]);
    if (marked) line = +marked[1];
    if (marked || OTHER_MARKERS.test(text)) return [];
    if (FUNCTION_STARTS.test(text) && !text.startsWith(".L")) line = 0;
    return { text, line: text.trim() ? line : 0 };
  });
}

function speedChart(runs) {
  const [WIDTH, HEIGHT, LEFT, BOTTOM] = [360, 150, 40, 126];
  const key = runs.some((run) => run.bound === "arithmetic") ? "gflops" : "gb_per_second";
  const series = [runs.map((run) => run[key] * run.median_us / (run.best_us ?? run.median_us)), runs.map((run) => run[key])];
  const most = Math.max(...series.flat(), 1e-9);
  const swept = Object.keys(runs[0].dims).filter((name) => runs.some((run) => run.dims[name] !== runs[0].dims[name]));
  const x = (i) => LEFT + 16 + (i * (WIDTH - LEFT - 44)) / (runs.length - 1);
  const y = (value) => BOTTOM - (value / most) * (BOTTOM - 24);
  return svg("svg", { class: "chart", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": "Speed against size" },
    svg("text", { x: LEFT, y: 12 }, `${key === "gflops" ? "GFLOP/s" : "GB/s"} against ${swept.join(", ")}; the fastest engine is grey`),
    [0, most].map((value) => [svg("path", { d: `M${LEFT} ${y(value)}H${WIDTH}` }), svg("text", { x: LEFT - 4, y: y(value) + 4, "text-anchor": "end" }, `${+value.toPrecision(3)}`)]),
    runs.map((run, i) => svg("text", { x: x(i), y: HEIGHT - 6, "text-anchor": "middle" }, swept.map((name) => run.dims[name]).join(","))),
    series.map((values, own) => svg("g", { class: own ? "own" : "" }, svg("polyline", { points: values.map((value, i) => `${x(i)},${y(value)}`).join(" ") }),
      values.map((value, i) => svg("circle", { cx: x(i), cy: y(value), r: 3 })))));
}

function raceTable(run) {
  const entries = [{ ...run, name: "Your kernel", isOwn: true }, ...run.engines].sort((a, b) => (a.median_us ?? Infinity) - (b.median_us ?? Infinity));
  const row = (entry) => html("tr", { class: entry.isOwn ? "picked" : "" }, html("td", {}, entry.name),
    entry.median_us === null ? html("td", { colspan: 5, class: "failed", title: entry.reason }, "wrong, so not timed") : [
      html("td", {}, duration(entry.median_us)), html("td", {}, `±${(100 * entry.spread).toFixed(1)}%`), html("td", {}, entry.gflops.toFixed(1)),
      roofCell(entry), html("td", {}, run.best_us ? `${+(run.best_us / entry.median_us).toPrecision(3)}×` : "–")]);
  const dims = Object.entries(run.dims ?? {}).map(([name, value]) => `${name}=${value}`).join(" ");
  return html("table", {}, headings(dims || "Kernel", "Time", "Spread", "GFLOP/s", "Of the roof", "Speed"), entries.map(row));
}

function trialContents(trial) {
  const verdict = trial.passed
    ? `Passed at ${trial.checked_sizes} set(s) of sizes, with a relative error of ${trial.error.toExponential(1)}${trial.threads ? `, on ${trial.threads} thread(s)` : ""}.`
    : trial.status === "running" ? "Compiled. Checking and timing…" : trial.reason;
  const warning = (holds, text) => (holds ? html("p", { class: "note warning" }, text) : []);
  return [
    html("p", { id: "verdict", role: "status", class: `note ${{ passed: "chosen", failed: "failed", "not run": "warning" }[trial.status] ?? ""}` }, verdict),
    trial.status === "failed" && trial.backend ? note(`It is called as ${trial.signature}`) : [],
    warning(trial.keeps_nan === false, "It is wrong on NaN, infinities or values near overflow."),
    warning(trial.reentrant === false, "It fails when two threads call it at once. Does it have a static buffer?"), busyNote(trial),
    trial.status !== "failed" && trial.runs.length ? html("div", { class: "race" }, raceTable(trial.runs.at(-1)), trial.runs.length > 1 ? speedChart(trial.runs) : []) : [],
    trial.messages ? html("pre", { class: "messages" }, linesOf(trial.messages).slice(0, 100).join("\n")) : [],
  ];
}

class KernelPane {
  constructor() {
    this.editor = new Editor(byId("kernel-editor"), "source", (line) => this.selectLine(line, false));
    this.trial = null;
    this.linked = new Set();
    this.editor.attributesOf = (line) => ({
      class: `${this.linked.has(line) ? "linked" : ""} ${line === this.line ? "selected" : ""} ${line === this.faultyLine ? "faulty" : ""}`,
      style: lineColour(line),
    });
  }

  // Old line numbers do not fit an edited text.
  forgetLines() {
    this.linked.clear();
    this.line = this.faultyLine = null;
    this.editor.paint();
  }

  show(trial) {
    this.trial = trial;
    this.faultyLine = +trial?.reason.match(/kernel\.\w+[:(](\d+)/)?.[1];
    const languages = Object.keys(trial?.code ?? {});
    if (!languages.includes(this.language)) this.language = languages[0];
    const rows = linkedRows(trial?.code[this.language], this.language);
    this.linked = new Set(rows.map((row) => row.line));
    const pick = (language) => {
      this.language = language;
      this.show(trial);
    };
    refill(byId("kernel-code"), [
      html("div", { class: "row tools" }, languages.map((language) => html("button", { "aria-pressed": language === this.language, "data-key": language, click: () => pick(language) }, language))),
      html("pre", { class: "code", tabindex: 0, "data-key": "code", "aria-label": "Assembly", click: ({ target }) => this.selectLine(+target.closest("[data-line]")?.dataset.line, true) },
        rows.map(({ text, line }) => html("div", line ? { class: "linked", "data-line": line, style: lineColour(line) } : {}, painted(text, this.language)))),
    ]);
    refill(byId("trial"), trial ? trialContents(trial) : [note("Press Run to compile this kernel, and run it on this machine with your rights.")]);
    this.editor.paint();
    if (this.faultyLine) this.editor.reveal(this.faultyLine);
    const shares = rows.map(({ text }) => (/^ *[\d.]+% /.test(text) ? parseFloat(text) : 0));
    const code = byId("kernel-code").querySelector(".code");
    if (shares.some(Boolean)) reveal(code, code.children[shares.indexOf(Math.max(...shares))]);
  }

  selectLine(line, isFromCode) {
    this.line = line;
    const code = byId("kernel-code").querySelector(".code");
    for (const row of code.children) row.classList.toggle("selected", +row.dataset.line === line);
    if (isFromCode && line) this.editor.reveal(line);
    if (!isFromCode) reveal(code, code.querySelector(".selected"));
    this.editor.paint();
  }
}
