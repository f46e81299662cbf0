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

// The settings in which a pick differs from the server's, in the order that the server keeps.
function settingsOf({ threads, isa, tune }) {
  return { ...(threads ? { threads: +threads } : {}), ...(isa ? { isa } : {}), ...(tune ? { tune: true } : {}) };
}
const hasSettings = (pick) => Object.keys(settingsOf(pick)).length > 0;

// Resolves a pick against this report. A missing item falls back to the first available one.
function resolved(report, pick, side) {
  const plain = report.backends.filter((backend) => !backend.settings);
  const usable = plain.filter((backend) => backend.steps);
  const base = plain.find((one) => backendLabel(one) === pick.backend) ?? usable[Math.min(side, usable.length - 1)] ?? plain[0];
  const isVariant = (one) => one.name === base.name && JSON.stringify(one.settings) === JSON.stringify(settingsOf(pick));
  const backend = base?.runs && hasSettings(pick) ? report.backends.find(isVariant) ?? { name: base.name, runs: true, problem: "Planning…" } : base;
  if (!backend?.steps?.length) return { base, backend };
  const contest = backend.contests[pick.contest] ? pick.contest : backend.steps[0].contest;
  const engines = backend.engines.filter((engine) => engine.contest === contest);
  const rivals = engines.filter((engine) => engine.steps.length);
  const isRival = side === 1 && usable.length === 1 && !hasSettings(pick);
  const engine = rivals.find((one) => keyOf(one, rivals) === pick.engine) ?? (isRival ? rivals[1] : null) ?? rivals[0];
  const code = new Map([...Object.entries(engine?.code ?? {}), ["plan", (engine?.steps ?? []).map(stepText).join("\n")]]);
  const language = code.has(pick.language) ? pick.language : code.keys().next().value;
  return { base, backend, contest, engines, rivals, engine, code, language };
}

function engineRow(engine, view, choose) {
  const selector = selectorOf(engine.name, engine.knobs);
  const isFastest = view.rivals.length > 1 && engine.median_us !== null && view.rivals.every((one) => (one.median_us ?? Infinity) >= engine.median_us);
  return html("tr", { class: engine === view.engine ? "picked" : "" },
    html("td", {}, choose({ engine: keyOf(engine, view.rivals) }, engine === view.engine, selector),
      engine.status === "offered" ? [] : html("span", { class: engine.status }, ` ${engine.status}`),
      isFastest ? html("span", { class: "chosen" }, " fastest") : [],
      engine.steps.length > 1 ? html("span", { class: "faint" }, ` ${engine.steps.length} steps`) : []),
    view.backend.runs ? [html("td", {}, duration(engine.median_us)), roofCell(engine, true)] : [],
    html("td", {}, size(engine.workspace_bytes)),
    view.backend.runs ? html("td", {}, engine.error === null ? "–" : engine.error === 0 ? "0" : engine.error.toExponential(1)) : []);
}

// The server's own settings, or these for one pane.
function settingsRow(view, pick, update) {
  const change = (key, value) => update({ [key]: value || null, backend: backendLabel(view.base), contest: null, engine: null });
  const menu = (key, label, values) => html("label", {}, `${label} `,
    html("select", { "data-key": key, change: ({ target }) => change(key, target.value) },
      ["", ...new Set([...values, pick[key] ?? ""].map(String).filter(Boolean))].map((value) => new Option(value || "default", value, false, value === (pick[key] ?? "")))));
  const threads = [1, 2, 4, 8, 16, 32, 64, 128].filter((count) => count < navigator.hardwareConcurrency);
  return html("div", { class: "row settings" },
    view.base.threads ? menu("threads", "Threads", [...threads, navigator.hardwareConcurrency]) : [],
    view.base.name === "cpu" ? menu("isa", "Instructions", given.isas) : [],
    html("label", {}, html("input", { type: "checkbox", "data-key": "tune", ...(pick.tune ? { checked: "" } : {}), change: ({ target }) => change("tune", target.checked && "1") }), " Tune"));
}

function paneContents(report, view, pick, update) {
  const MOST_STEPS = 40;
  const { backend } = view;
  if (!backend) return [];
  const choose = (change, pressed, ...label) =>
    html("button", { "aria-pressed": pressed, "data-key": JSON.stringify(change), click: () => update(change) }, ...label);
  const select = html("select", { "aria-label": "Backend", "data-key": "backend", change: () => update({ backend: select.value, contest: null, engine: null, threads: null, isa: null, tune: null }) },
    report.backends.filter((one) => !one.settings).map((one) => new Option(backendLabel(one), backendLabel(one), false, one === view.base)));
  const top = [
    html("div", { class: "top" }, select, html("span", { class: "faint" }, backend.description ?? ""),
      html("span", { class: backend.runs ? "total" : "total unrun" }, backend.runs ? duration(backend.median_us ?? null) : "not run")),
    isServed && view.base.runs && view.base.steps ? settingsRow(view, pick, update) : [], busyNote(backend),
  ];
  if (!view.engines) return [top, note(backend.problem || "There is nothing to run.")];

  // In a large plan, one button stands for all the steps of a contest.
  const copies = new Map();
  backend.steps.forEach((step, i) => copies.get(step.contest)?.push(i) ?? copies.set(step.contest, [i]));
  const isLarge = backend.steps.length > MOST_STEPS;
  const steps = backend.steps.flatMap((step, i) => isLarge && copies.get(step.contest)[0] !== i ? [] :
    filled(choose({ contest: step.contest, engine: null, step: i }, step.contest === view.contest, `${i + 1}. ${step.engine} `,
      html("span", { class: "faint" }, step.ops.slice(0, 8).join(" "), isLarge ? ` ×${copies.get(step.contest).length}` : "")), { style: stepColour(i) }, []));
  // A decomposed op is a choice that has no step of its own.
  const decomposed = backend.contests.flatMap((contest, i) =>
    backend.steps.some((step) => step.contest === i) ? [] : choose({ contest: i, engine: null }, i === view.contest, `${contest.ops[0]}, decomposed`));
  const why = (engine) => html("div", { class: "note" }, `${selectorOf(engine.name, engine.knobs)} `,
    html("span", { class: engine.status }, engine.status), html("span", { class: "faint" }, `: ${engine.reason}`));
  const isQuiet = (engine) => !engine.steps.length && ["declined", "offered"].includes(engine.status);
  const quiet = view.engines.filter(isQuiet);
  const details = html("details", { toggle: () => (pick.why = details.open), ...(pick.why ? { open: "" } : {}) },
    html("summary", { "data-key": "why" }, `Why ${quiet.length} other engine(s) are out`), quiet.map(why));
  return [
    top, html("h2", {}, "Steps"), html("div", { class: "row steps" }, steps, decomposed),
    backend.runs ? [] : html("div", { class: "note" }, `Estimates: ${backend.launches} launch(es), `,
      `${+(backend.estimated_bytes / 1e6).toPrecision(4)} MB moved, at least ${+backend.estimated_least_us.toPrecision(4)} µs`),
    html("h2", {}, `Engines for ${backend.contests[view.contest].ops.join(" ")}`),
    html("div", { class: "rivals" }, html("table", {}, backend.runs ? headings("Engine", "Time", "Of the roof", "Workspace", "Error") : headings("Engine", "Workspace"),
      view.rivals.map((engine) => engineRow(engine, view, choose)))),
    ...view.engines.filter((engine) => engine.reason && !isQuiet(engine)).map(why), details,
    html("div", { class: "row" }, [...view.code.keys()].map((language) => choose({ language }, language === view.language, language))),
    html("pre", { class: "code", tabindex: 0, "data-key": "code", "aria-label": "Code" },
      linesOf(view.code.get(view.language)).map((line) => html("div", {}, painted(line, view.language)))),
  ];
}
