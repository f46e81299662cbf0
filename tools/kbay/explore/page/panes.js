// A pane shows one backend. Its `pick` selects the backend, a contest (one engine choice in the
// plan), a candidate engine and a code language.

const selectorOf = (name, knobs) => (knobs ? `${name}:${knobs}` : name);
const stepText = (step) => `${selectorOf(step.engine, step.knobs)}: ${step.ops.join(" ")}`;
const backendLabel = (backend) => (backend.arch && backend.steps ? `${backend.name} ${backend.arch}` : backend.name);

// One engine may make several offers, which fuse different numbers of ops.
function keyOf(engine, rivals) {
  const twins = rivals.filter((one) => one.name === engine.name && one.knobs === engine.knobs);
  return selectorOf(engine.name, engine.knobs) + (twins[0] === engine ? "" : ` ${twins.indexOf(engine) + 1}`);
}

function duration(us) {
  if (us === null) return "–";
  return us < 1000 ? `${us.toPrecision(3).replace("1.00e+3", "1000")} µs` : `${(us / 1000).toFixed(2)} ms`;
}

function size(bytes) {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${+(bytes / 1024 ** power).toFixed(1)} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

// Resolves a pick against this report. A missing item falls back to the first available one.
function resolved(report, pick, side) {
  const usable = report.backends.filter((backend) => backend.steps);
  const backend = report.backends.find((one) => backendLabel(one) === pick.backend) ??
    usable[Math.min(side, usable.length - 1)] ?? report.backends[0];
  if (!backend?.steps?.length) return { backend };
  const contest = backend.contests[pick.contest] ? pick.contest : backend.steps[0].contest;
  const engines = backend.engines.filter((engine) => engine.contest === contest);
  const rivals = engines.filter((engine) => engine.steps.length);
  const isRival = side === 1 && usable.length === 1;
  const engine = rivals.find((one) => keyOf(one, rivals) === pick.engine) ?? (isRival ? rivals[1] : null) ?? rivals[0];
  const code = new Map([...Object.entries(engine?.code ?? {}), ["plan", (engine?.steps ?? []).map(stepText).join("\n")]]);
  const language = code.has(pick.language) ? pick.language : code.keys().next().value;
  return { backend, contest, engines, rivals, engine, code, language };
}

function engineRow(engine, view, choose) {
  const selector = selectorOf(engine.name, engine.knobs);
  const share = engine.roofline === null ? null : Math.round(100 * engine.roofline);
  return html("tr", { class: engine === view.engine ? "picked" : "" },
    html("td", {}, choose({ engine: keyOf(engine, view.rivals) }, engine === view.engine, selector),
      engine.status === "offered" ? [] : html("span", { class: engine.status }, ` ${engine.status}`),
      engine.steps.length > 1 ? html("span", { class: "faint" }, ` ${engine.steps.length} steps`) : []),
    html("td", {}, view.backend.runs ? duration(engine.median_us) : "not run"),
    html("td", { class: "share", style: `--share: ${share ?? 0}%` }, share === null ? "–" : `${share}%`),
    html("td", {}, size(engine.workspace_bytes)),
    html("td", {}, engine.error === null ? "–" : engine.error === 0 ? "0" : engine.error.toExponential(1)));
}

function paneContents(report, view, pick, update) {
  const { backend } = view;
  if (!backend) return [];
  const choose = (change, pressed, ...label) =>
    html("button", { "aria-pressed": pressed, "data-key": JSON.stringify(change), click: () => update(change) }, ...label);
  const select = html("select", { "aria-label": "Backend", "data-key": "backend", change: () => update({ backend: select.value, contest: null, engine: null }) },
    report.backends.map((one) => new Option(backendLabel(one), backendLabel(one), false, one === backend)));
  const top = html("div", { class: "top" }, select, html("span", { class: "faint" }, backend.description ?? ""),
    html("span", { class: backend.runs ? "total" : "total unrun" }, backend.runs ? duration(backend.median_us) : "not run"));
  if (!view.engines) return [top, html("p", { class: "note" }, backend.problem || "There is nothing to run.")];

  const steps = backend.steps.map((step, i) =>
    filled(choose({ contest: step.contest, engine: null, step: i }, step.contest === view.contest, `${i + 1}. ${step.engine} `,
      html("span", { class: "faint" }, step.ops.join(" "))), { style: stepColour(i) }, []));
  // A decomposed op is a choice that has no step of its own.
  const decomposed = backend.contests.flatMap((contest, i) =>
    backend.steps.some((step) => step.contest === i) ? [] : choose({ contest: i, engine: null }, i === view.contest, `${contest.ops[0]}, decomposed`));
  const why = (engine) => html("div", { class: "note" }, `${selectorOf(engine.name, engine.knobs)} `,
    html("span", { class: engine.status }, engine.status), html("span", { class: "faint" }, `: ${engine.reason}`));
  const isQuiet = (engine) => !engine.steps.length && ["declined", "offered"].includes(engine.status);
  const quiet = view.engines.filter(isQuiet);
  const details = html("details", { toggle: () => (pick.why = details.open), ...(pick.why ? { open: "" } : {}) },
    html("summary", { "data-key": "why" }, `Why ${quiet.length} other engine(s) are out`), quiet.map(why));
  const rewrites = Object.entries(backend.passes).map(([pass, count]) => `${pass} (${count})`).join(", ");
  return [
    top, html("h2", {}, "Steps"), html("div", { class: "row steps" }, steps, decomposed),
    ...(rewrites ? [html("div", { class: "note" }, `Rewritten by ${rewrites}`)] : []),
    html("div", { class: "note" }, `Estimates: ${backend.launches} launch(es), `,
      `${+(backend.estimated_bytes / 1e6).toPrecision(4)} MB moved, at least ${+backend.estimated_least_us.toPrecision(4)} µs`),
    html("h2", {}, `Engines for ${backend.contests[view.contest].ops.join(" ")}`),
    html("table", {}, html("tr", {}, ["Engine", "Time", "Roofline", "Workspace", "Error"].map((name) => html("th", { scope: "col" }, name))),
      view.rivals.map((engine) => engineRow(engine, view, choose))),
    ...view.engines.filter((engine) => engine.reason && !isQuiet(engine)).map(why), details,
    html("div", { class: "row" }, [...view.code.keys()].map((language) => choose({ language }, language === view.language, language))),
    html("pre", { class: "code", tabindex: 0, "data-key": "code", "aria-label": "Code" },
      linesOf(view.code.get(view.language)).map((line) => html("div", {}, painted(line, view.language)))),
  ];
}

function differenceContents(views) {
  if (!views.every((view) => view.engine)) return [html("p", { class: "note" }, "Pick an engine in each pane.")];
  const [left, right] = views.map((view) => linesOf(view.code.get(view.language)));
  const name = (view) => `${selectorOf(view.engine.name, view.engine.knobs)} (${view.language})`;
  // Ignore the addresses and sample percentages, which always differ.
  const essence = views.every((view) => view.language === "asm") ? (line) => line.slice(17) : (line) => line;
  const rows = difference(left, right, essence);
  const changed = rows.filter(([mark]) => mark !== " ").length;
  return [
    html("div", { class: "top" }, html("span", { class: "removed" }, `− ${name(views[0])}`), html("span", { class: "added" }, `+ ${name(views[1])}`),
      html("span", { class: "faint" }, changed ? `${changed} line(s) differ` : "They are the same.")),
    html("pre", { class: "code", tabindex: 0, "data-key": "code", "aria-label": "Difference" }, rows.map(([mark, line]) =>
      html("div", { class: { "-": "removed", "+": "added", " ": "" }[mark] }, `${mark} `, painted(line, views[mark === "+" ? 1 : 0].language)))),
  ];
}
