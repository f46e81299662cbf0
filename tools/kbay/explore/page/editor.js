// The page's state, its encoding in the URL, and the requests to the server.

const EXAMPLES = {
  "Linear and GELU": "# A layer, and its norm\nx: f16[256,768]\nw: const f16[768,768]\nb: const f16[768]\ng: const f16[768]\n\nh = gelu_tanh(x @ w + b)\ny = layer_norm(x + h, g)\n",
  "Matmul": "a: f32[512,512]\nb: f32[512,512]\n\ny = a @ b\n",
  "Softmax by hand": "x: f32[1024,1024]\n\ne = exp(x - max(x, axes=[1], keepdims=true))\ny = e / sum(e, axes=[1], keepdims=true)\n",
  "Attention": "q: bf16[1,12,256,64]\nk: bf16[1,12,256,64]\nv: bf16[1,12,256,64]\n\ny = attention(q, k, v, causal=true)\n",
  "Convolution": "x: f32[1,64,56,56]\nw: const f32[64,64,3,3]\nb: const f32[64,1,1]\n\ny = relu(conv2d(x, w, padding=1) + b)\n",
  "A training step": "x: f32[256,256]\nw: f32[256,256]\n\nloss = mse_loss(gelu_tanh(x @ w / 16), x)\nw2 = overwrite(w, w - 0.01 * grad(loss, w))\nreturn loss\n",
};

const given = JSON.parse(byId("state").textContent);
const isServed = !given.report;
const text = byId("text");
const panes = [...document.querySelectorAll(".pane")];
let report = given.report ?? { backends: [] };
let fault = null;
let state;
let request;
let pause;

function readState() {
  const fragment = new URLSearchParams(location.hash.slice(1));
  const pick = (side) => ({
    backend: fragment.get(`backend${side}`), engine: fragment.get(`engine${side}`), language: fragment.get(`language${side}`),
    contest: fragment.has(`contest${side}`) ? parseInt(fragment.get(`contest${side}`), 10) : null,
  });
  state = {
    arch: fragment.get("arch") ?? (given.arch || "sm_90"), diff: fragment.has("diff"), theme: fragment.get("theme") ?? "",
    picks: [pick(0), pick(1)], drawn: 0,
  };
  text.value = given.report?.graph ?? fragment.get("graph") ?? (given.graph || Object.values(EXAMPLES)[0]);
  const architectures = new Set(["", "sm_80", "sm_90", "sm_100", state.arch]);
  byId("arch").replaceChildren(...[...architectures].map((arch) => new Option(arch || "none", arch, false, arch === state.arch)));
}

function writeState() {
  const fragment = new URLSearchParams(isServed ? { graph: text.value, arch: state.arch } : {});
  if (state.diff) fragment.set("diff", "");
  if (state.theme) fragment.set("theme", state.theme);
  state.picks.forEach((pick, side) => {
    for (const key of ["backend", "contest", "engine", "language"]) if (pick[key] !== null) fragment.set(key + side, pick[key]);
  });
  history.replaceState(null, "", `#${fragment}`);
}

// New results must not move the focus or the scroll.
function refill(part, contents) {
  const key = part.contains(document.activeElement) ? document.activeElement.dataset.key : null;
  const scrolled = [".code", ".steps"].map((name) => [name, part.querySelector(name)?.scrollTop]);
  part.replaceChildren(...contents);
  for (const [name, top] of scrolled) part.querySelector(name)?.scrollTo(0, top);
  [...part.querySelectorAll("[data-key]")].find((element) => element.dataset.key === key)?.focus({ preventScroll: true });
}

function paintEditor() {
  byId("painted").replaceChildren(...text.value.split("\n").map((line, i) =>
    html("div", { class: fault?.line === i + 1 ? "faulty" : "" }, painted(line, "graph"))));
  byId("painted").scrollTo(text.scrollLeft, text.scrollTop);
  byId("error").textContent = fault?.message ?? "";
  text.setAttribute("aria-invalid", Boolean(fault?.line));
}

function render() {
  paintEditor();
  document.documentElement.style.colorScheme = state.theme;
  const views = state.picks.map((pick, side) => resolved(report, pick, side));
  panes.forEach((pane, side) => refill(pane, paneContents(report, views[side], state.picks[side], (change) => {
    Object.assign(state.picks[side], change);
    state.drawn = side;
    changed();
  })));
  const drawn = views[state.drawn].backend;
  byId("drawn").textContent = drawn?.nodes ? `Steps on ${backendLabel(drawn)}` : "";
  byId("drawing").replaceChildren(drawn?.nodes ? drawing(drawn.nodes) : "");
  byId("diff").setAttribute("aria-pressed", state.diff);
  byId("difference").hidden = !state.diff;
  refill(byId("difference"), state.diff ? differenceContents(views) : []);
}

function changed() {
  writeState();
  render();
}

function receive(next) {
  fault = next.error;
  // While the graph text has an error, the last results stay visible.
  if (next.backends.length) report = next;
  byId("results").classList.toggle("stale", !next.backends.length);
  byId("status").value = fault ? "Error" : next.done ? "Done" : "Measuring…";
  render();
}

async function explore() {
  clearTimeout(pause);
  request?.abort();
  const { signal } = (request = new AbortController());
  writeState();
  byId("status").value = "Planning…";
  try {
    const response = await fetch(`/explore${location.search}`, {
      method: "POST", signal, headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ graph: text.value, arch: state.arch }),
    });
    if (!response.ok) throw new Error(response.status === 413 ? "The graph is past the server's limit of 64 KiB." : await response.text());
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", part; !(part = await reader.read()).done && !signal.aborted; ) {
      const lines = (rest + part.value).split("\n");
      rest = lines.pop();
      if (lines.length) receive(JSON.parse(lines.at(-1)));
    }
  } catch (error) {
    if (!signal.aborted) receive({ backends: [], error: { message: `No answer from the server: ${error.message}`, line: 0 } });
  }
}

function start() {
  readState();
  render();
  if (isServed) explore();
}

text.addEventListener("input", () => {
  request?.abort();
  clearTimeout(pause);
  pause = setTimeout(explore, 250);
  byId("status").value = "Planning…";
  byId("results").classList.add("stale");
  fault = null;
  paintEditor();
});
text.addEventListener("scroll", () => byId("painted").scrollTo(text.scrollLeft, text.scrollTop));
byId("example").append(new Option("Pick one", ""), ...Object.entries(EXAMPLES).map(([name, graph]) => new Option(name, graph)));
byId("example").addEventListener("change", ({ target }) => {
  if (!target.value) return;
  text.value = target.value;
  for (const pick of state.picks) Object.assign(pick, { contest: null, engine: null });
  text.dispatchEvent(new Event("input"));
});
byId("arch").addEventListener("change", ({ target }) => {
  state.arch = target.value;
  explore();
});
byId("diff").addEventListener("click", () => {
  state.diff = !state.diff;
  changed();
});
byId("theme").addEventListener("click", () => {
  const isDark = state.theme ? state.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  state.theme = isDark ? "light" : "dark";
  changed();
});
document.addEventListener("keydown", (event) => {
  const action = event.altKey && { KeyD: () => byId("diff").click(), KeyT: () => byId("theme").click(), KeyE: () => text.focus() }[event.code];
  if (!action) return;
  event.preventDefault();
  action();
});
addEventListener("hashchange", start);

text.readOnly = !isServed;
for (const control of document.querySelectorAll(".served")) control.hidden = !isServed;
start();
