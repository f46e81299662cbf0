// The page's state, the requests to the server, and the selection that all views share.

const given = JSON.parse(byId("state").textContent);
const isServed = !given.report;
const EXAMPLES = examples(given.kernels);
const NOTHING = { step: null, nodes: [], lines: [] };
const FIELDS = { sizes: "sizes", arch: "arch", language: "language", flags: "flags", threads: "kernel-threads" };
const panes = [...document.querySelectorAll(".pane")];
const editor = new Editor(byId("editor"), "graph", selectLine);
const drawing = new Drawing(selectNode);
const kernelPane = new KernelPane();
const listed = {};  // what the profile and the passes show
let report = given.report ?? { backends: [] };
let fault = null;
let selection = NOTHING;
let state;
let request;
let pause;
// A kernel may come from anyone's link, so it never runs before a click.
let mayRunKernel = false;
// The bodies of the requests whose results are shown.
let answered = {};

const viewOf = (side) => resolved(report, state.picks[side], side);
const hasKernelTab = () => Boolean(isServed ? given.kernels || state.kernel : given.trial);

function render() {
  const tab = ["profile", "passes", ...(hasKernelTab() ? ["kernel"] : [])].includes(state.tab) ? state.tab : "engines";
  document.documentElement.style.colorScheme = state.theme;
  document.querySelector("main").className = tab;
  byId("tab-kernel").hidden = !hasKernelTab();
  for (const name of ["engines", "profile", "passes", "kernel"]) {
    byId(`tab-${name}`).setAttribute("aria-pressed", name === tab);
    byId(name).hidden = name !== tab;
  }
  byId("error").textContent = fault?.message ?? "";
  editor.text.setAttribute("aria-invalid", Boolean(fault?.line));
  editor.paint();
  const views = [viewOf(0), viewOf(1)];
  const drawn = views[state.drawn].backend;
  drawing.show(drawn, JSON.stringify([report.graph, drawn?.nodes?.length, drawn?.steps?.map((step) => step.flops)]));
  drawing.select(selection.nodes, false);
  const list = (change) => (change.step === undefined ? (Object.assign(listed, change), render()) : selectStep(change.step));
  if (tab === "profile") refill(byId("profile"), profileContents(drawn, selection.step, listed, list));
  if (tab === "passes") refill(byId("passes"), passContents(drawn, listed, list));
  if (tab !== "engines") return;
  panes.forEach((pane, side) => refill(pane, paneContents(report, views[side], state.picks[side], ({ step, ...change }) => {
    if (side !== state.drawn) selection = NOTHING;
    Object.assign(state.picks[side], change);
    state.drawn = side;
    if (step !== undefined) selectStep(step);
    else changed();
  })));
  byId("diff").setAttribute("aria-pressed", state.diff);
  byId("difference").hidden = !state.diff;
  refill(byId("difference"), state.diff ? differenceContents(views) : []);
}

// Selects in every view, and scrolls each to it. The other pane gets the step of the same line.
function select(step, nodes, lines) {
  selection = { step, nodes, lines };
  state.picks.forEach((pick, side) => {
    const steps = viewOf(side).backend?.steps ?? [];
    const own = side === state.drawn ? steps[step] : steps.find((one) => one.lines.includes(lines[0]));
    if (own && own.contest !== pick.contest) Object.assign(pick, { contest: own.contest, engine: null });
  });
  changed();
  drawing.select(nodes, true);
  if (lines.length) editor.reveal(lines[0]);
  for (const box of document.querySelectorAll("#profile .rows, .steps")) reveal(box, box.querySelector("[aria-pressed=true]"));
}

const nodesWhere = (holds) => drawing.nodes.flatMap((node, i) => (holds(node) ? i : []));
// Inputs and outputs have no line of their own, so their names are looked up in the text.
const namesOn = (line) => [...line.matchAll(/(?:^|[;,])\s*(?:`([^`]*)`|([\w.]+))\s*(?=[:=,])/g)].map((match) => match[1] ?? match[2]);

function selectStep(step) {
  const { lines } = viewOf(state.drawn).backend.steps[step];
  render();  // the drawing may be of the other pane
  select(step, nodesWhere((node) => node.step === step), lines);
}

function selectNode(index) {
  const node = drawing.nodes[index];
  const line = node.line || editor.value.split("\n").findIndex((text) => namesOn(text).includes(node.label)) + 1;
  select(node.step, [index], line ? [line] : []);
}

function selectLine(line) {
  if (editor.value !== report.graph) return;
  const names = namesOn(editor.value.split("\n")[line - 1]);
  const nodes = nodesWhere((node) => node.line === line || (node.step === null && names.includes(node.label)));
  select(nodes.map((i) => drawing.nodes[i].step).find((step) => step !== null) ?? null, nodes, [line]);
}

function changed() {
  // The server sends its own graph again, and a whole model would make the address unwieldy.
  const isLong = !isServed || (state.graph === given.graph && state.graph.length > 10_000);
  history.replaceState(null, "", fragmentOf(state, isLong ? ["graph"] : []));
  render();
  if (isServed && !pause) update();
}

function receive(next) {
  fault = next.error;
  // While the graph text has an error, the last results stay visible.
  if (next.backends.length) report = next;
  byId("results").classList.toggle("stale", !next.backends.length);
  byId("status").value = fault ? "Error" : next.done ? "Done" : "Measuring…";
  render();
}

// Calls `take` with each report that the server streams, or `fail` with the reason for none.
async function ask(route, body, signal, take, fail) {
  try {
    const response = await fetch(route + location.search, { method: "POST", signal, headers: { "Content-Type": "application/json" }, body });
    if (!response.ok) throw new Error(response.status === 413 ? "The text is past the server's limit of 4 MiB." : await response.text());
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", part; !(part = await reader.read()).done && !signal.aborted; ) {
      const lines = part.value.split("\n");
      lines[0] = rest + lines[0];
      rest = lines.pop();
      if (lines.length) take(JSON.parse(lines.at(-1)));
    }
  } catch (error) {
    if (!signal.aborted) fail(`No answer from the server: ${error.message}`);
  }
}

// Sends the requests whose answers are out of date, the kernel's first.
async function update() {
  const { graph, sizes, arch, kernel, flags } = state;
  const variants = state.picks.filter((pick) => pick.backend && hasSettings(pick)).map((pick) => ({ name: pick.backend, settings: settingsOf(pick) }));
  const bodies = {
    kernel: mayRunKernel && state.tab === "kernel" ? JSON.stringify({ graph, sizes, kernel, flags, language: state.language || "c", ...settingsOf(state) }) : answered.kernel,
    graph: JSON.stringify({ graph, sizes, arch, variants }),
  };
  const kind = ["kernel", "graph"].find((one) => bodies[one] !== answered[one]);
  if (request && !request.signal.aborted && request.body === bodies[kind]) return;
  request?.abort();
  if (!kind) return void (byId("status").value = fault ? "Error" : "Done");
  const { signal } = (request = Object.assign(new AbortController(), { body: bodies[kind] }));
  answered[kind] = null;
  byId("status").value = kind === "kernel" ? "Compiling…" : "Planning…";
  if (kind === "kernel") {
    byId("trial").classList.add("stale");
    const take = (trial) => {
      byId("trial").classList.remove("stale");
      kernelPane.show(trial);
    };
    await ask("/try", bodies.kernel, signal, take, (reason) => take({ status: "failed", reason, runs: [], code: {} }));
  } else {
    await ask("/explore", bodies.graph, signal, receive, (message) => receive({ backends: [], error: { message, line: 0 } }));
  }
  if (signal.aborted) return;
  answered[kind] = bodies[kind];
  request = null;
  update();
}

// Waits for a pause in the typing.
function edited(change) {
  Object.assign(state, change);
  clearTimeout(pause);
  request?.abort();
  pause = setTimeout(() => {
    pause = null;
    changed();
  }, 300);
  byId("status").value = "Waiting…";
  if ("graph" in change) {
    [fault, selection, answered.graph] = [null, NOTHING, null];
    byId("results").classList.add("stale");
    editor.paint();
  }
  if ("kernel" in change) {
    answered.kernel = null;
    kernelPane.forgetLines();
  }
}

function showFields() {
  const architectures = new Set(["", "sm_80", "sm_90", "sm_100", state.arch]);
  byId("arch").replaceChildren(...[...architectures].map((arch) => new Option(arch || "none", arch)));
  for (const [key, id] of Object.entries(FIELDS)) byId(id).value = state[key];
  byId("language").value ||= "c";
  editor.value = state.graph;
  kernelPane.editor.value = state.kernel;
}

function open(link) {
  state = stateFromLink(link, {
    graph: given.report?.graph ?? (given.graph || Object.values(GRAPHS)[0]), sizes: given.sizes, arch: given.arch || "sm_90",
    tab: (given.report?.graph ?? given.graph).length > 10_000 ? "profile" : "",
  });
  if (!isServed) state.graph = report.graph;
  [mayRunKernel, selection, answered] = [false, NOTHING, {}];
  showFields();
  kernelPane.show(given.trial ?? null);
  if (isServed && !given.kernels) refill(byId("trial"), [note("To run a kernel, start the server with --allow-kernels.")]);
  changed();
}

function start() {
  try {
    open(location.hash || given.link || "");
  } catch (error) {
    open("");
    byId("notice").textContent = error.message;
    byId("opening").showModal();
  }
}

function runKernel() {
  if (!given.kernels) return;
  [mayRunKernel, answered.kernel] = [true, null];
  request?.abort();
  changed();
}

async function openFrom(getLink) {
  try {
    open(await getLink());
    byId("opening").close();
  } catch (error) {
    byId("notice").textContent = error.message;
  }
}

const onClick = (id, action) => byId(id).addEventListener("click", action);
const set = (change) => (Object.assign(state, change), changed());
editor.attributesOf = (line) => ({ class: fault?.line === line ? "faulty" : selection.lines.includes(line) ? "selected" : "" });
editor.text.addEventListener("input", () => edited({ graph: editor.value }));
kernelPane.editor.text.addEventListener("input", () => edited({ kernel: kernelPane.editor.value }));
for (const [key, id] of Object.entries(FIELDS)) byId(id).addEventListener("input", ({ target }) => edited({ [key]: target.value }));
byId("example").append(new Option("Pick one", ""), ...[...EXAMPLES.keys()].map((name) => new Option(name)));
byId("example").addEventListener("change", ({ target }) => {
  const example = EXAMPLES.get(target.value);
  if (!example) return;
  for (const pick of state.picks) Object.assign(pick, { contest: null, engine: null });
  // Flags from a link could run a command too, so they go with its kernel.
  edited({ ...example, ...(example.kernel ? { tab: "kernel", flags: "" } : state.tab === "kernel" ? { tab: "" } : {}) });
  mayRunKernel ||= Boolean(example.kernel);
  showFields();
});
for (const tab of ["engines", "profile", "passes", "kernel"]) onClick(`tab-${tab}`, () => set({ tab }));
onClick("run", runKernel);
onClick("diff", () => set({ diff: !state.diff || byId("engines").hidden, tab: "" }));
onClick("theme", () => set({ theme: (state.theme ? state.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches) ? "light" : "dark" }));
onClick("save", () => savePage({ report: { graph: state.graph, ...report }, trial: kernelPane.trial, link: fragmentOf(state) }));
onClick("share", () => {
  byId("link").value = `${location.origin}/${fragmentOf(state)}`;
  byId("sharing").showModal();
  byId("link").select();
});
onClick("copy", () => navigator.clipboard.writeText(byId("link").value));
onClick("open", () => {
  byId("notice").textContent = byId("pasted").value = byId("file").value = "";
  byId("opening").showModal();
});
onClick("open-link", () => openFrom(() => {
  if (!byId("pasted").value.includes("#")) throw new Error("A link has the page's state after a #.");
  return byId("pasted").value.trim();
}));
byId("file").addEventListener("change", ({ target }) => openFrom(async () => linkInPage(await target.files[0].text())));
document.addEventListener("keydown", (event) => {
  const action = event.altKey ? { KeyD: () => byId("diff").click(), KeyT: () => byId("theme").click(), KeyE: () => editor.text.focus() }[event.code]
    : event.ctrlKey && event.key === "Enter" && !byId("kernel").hidden && runKernel;
  if (!action) return;
  event.preventDefault();
  action();
});
addEventListener("hashchange", start);

for (const field of [editor.text, kernelPane.editor.text, byId("sizes")]) field.readOnly = !isServed;
for (const control of document.querySelectorAll(".served")) control.hidden = !isServed;
byId("run").disabled = !given.kernels;
start();
