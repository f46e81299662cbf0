// The graph in layers, with each op in the colour of its step. Repeated blocks are folded.

const stepColour = (step) => `--step: hsl(${(212 + step * 137.5) % 360} 68% 52%)`;

// Runs of steps that repeat one block, as {start, period, count}.
function repeatsIn(steps) {
  const [LONGEST_BLOCK, FEWEST_HIDDEN] = [500, 8];
  const kinds = new Map();
  const kindOf = (key) => kinds.get(key) ?? kinds.set(key, kinds.size).get(key);
  const keys = steps.map((step) => kindOf(`${step.engine} ${step.ops} ${step.flops}`));
  const repeats = [];
  for (let start = 0; start < keys.length; ) {
    let best = { period: 1, count: 1 };
    for (let period = 1; period <= LONGEST_BLOCK && start + 2 * period <= keys.length; period++) {
      let end = start + period;
      while (end < keys.length && keys[end] === keys[end - period]) end++;
      const count = Math.floor((end - start) / period);
      if ((count - 1) * period > (best.count - 1) * best.period) best = { period, count };
    }
    const folds = (best.count - 1) * best.period >= FEWEST_HIDDEN;
    if (folds) repeats.push({ start, ...best });
    start += folds ? best.period * best.count : 1;
  }
  return repeats;
}

// Replaces all but the first block of each repeat, and the inputs that only they use, by one box.
function withFolds(nodes, repeats) {
  const foldOf = nodes.map(({ step }) => repeats.find(({ start, period, count }) => step !== null && step >= start + period && step < start + period * count));
  const users = nodes.map(() => []);
  nodes.forEach((node, i) => node.inputs.forEach((from) => users[from].push(i)));
  for (let i = nodes.length - 1; i >= 0; i--) {
    const fold = foldOf[users[i][0]];
    if (nodes[i].step === null && users[i].every((user) => foldOf[user] === fold)) foldOf[i] = fold;
  }
  const boxes = [];
  const boxOf = new Map();
  // A fold comes after all that it reads, so it takes the place of its last node.
  const lastOf = new Map(foldOf.map((fold, i) => [fold, i]));
  const inputsOf = new Map(repeats.map((fold) => [fold, []]));
  nodes.forEach((node, i) => {
    const fold = foldOf[i];
    const sources = node.inputs.filter((from) => !fold || foldOf[from] !== fold).map((from) => boxOf.get(foldOf[from] ?? from));
    if (fold) inputsOf.get(fold).push(...sources);
    if (fold && lastOf.get(fold) !== i) return;
    boxOf.set(fold ?? i, boxes.length);
    const inputs = [...new Set(fold ? inputsOf.get(fold) : sources)].filter((box) => box !== undefined);
    boxes.push(fold ? { label: `${fold.count - 1} more blocks`, type: `of ${fold.period} step(s)`, step: null, fold, inputs } : { ...node, node: i, inputs });
  });
  return boxes;
}

function layOut(boxes) {
  const [WIDTH, HEIGHT, ACROSS, DOWN, MARGIN] = [112, 36, 122, 56, 40];
  const layer = [];
  boxes.forEach((box, i) => (layer[i] = box.inputs.reduce((most, from) => Math.max(most, layer[from] + 1), 0)));
  // A box sits just above its first use, so that weights are beside the ops that read them.
  const latest = boxes.map(() => Infinity);
  for (let i = boxes.length - 1; i >= 0; i--) {
    if (latest[i] < Infinity) layer[i] = latest[i];
    for (const from of boxes[i].inputs) latest[from] = Math.min(latest[from], layer[i] - 1);
  }
  const rows = [];
  const place = [];
  for (const i of [...boxes.keys()].sort((a, b) => !boxes[a].inputs.length - !boxes[b].inputs.length))
    place[i] = (rows[layer[i]] ??= []).push(i) - 1;
  const width = rows.reduce((most, row) => Math.max(most, row.length), 1) * ACROSS + 2 * MARGIN;
  const x = (i) => width / 2 + (place[i] - (rows[layer[i]].length - 1) / 2) * ACROSS;
  const y = (i) => 2 + layer[i] * DOWN;

  const edge = (from, to) => {
    const [top, bottom] = [y(from) + HEIGHT, y(to)];
    const bend = layer[to] - layer[from] > 1 ? (Math.min(x(from), x(to)) < width / 2 ? -1 : 1) * WIDTH * 0.95 : 0;
    return svg("path", { d: `M${x(from)} ${top}C${x(from) + bend} ${top + 14} ${x(to) + bend} ${bottom - 14} ${x(to)} ${bottom}` });
  };
  const cut = (text, most) => (text.length > most ? text.slice(0, most - 1) + "…" : text);
  const elements = boxes.map((box, i) =>
    svg("g", { transform: `translate(${x(i)} ${y(i)})`, "data-box": i, class: box.fold ? "fold" : box.step === null ? "" : "op", style: box.step === null ? "" : stepColour(box.step) },
      svg("title", {}, box.fold ? "Click to unfold" : `${box.label}: ${box.type}${box.step === null ? "" : `, in step ${box.step + 1}`}`),
      svg("rect", { x: -WIDTH / 2, width: WIDTH, height: HEIGHT, rx: box.step === null && !box.fold ? 18 : 6 }),
      svg("text", { y: 15 }, cut(box.step === null ? box.label : `${box.step + 1}·${box.label}`, 15)),
      svg("text", { y: 29, class: "small" }, cut(box.type, 17))));
  const root = svg("svg", { viewBox: `0 0 ${width} ${rows.length * DOWN}`, role: "img", "aria-label": "The graph, coloured by step" },
    boxes.flatMap((box, to) => box.inputs.map((from) => edge(from, to))), elements);
  return { root, elements, width };
}

class Drawing {
  // `onNode` gets the index of a node that was clicked or found.
  constructor(onNode) {
    this.box = byId("drawing");
    this.nodes = [];
    this.repeats = [];
    this.box.addEventListener("click", ({ target }) => {
      const box = this.boxes?.[target.closest("[data-box]")?.dataset.box];
      if (box?.fold) this.unfold(box.fold);
      else if (box) onNode(box.node);
    });
    this.box.addEventListener("wheel", (event) => {
      if (!event.ctrlKey) return;
      event.preventDefault();
      this.zoomTo(this.zoom * Math.exp(-event.deltaY / 500));
    }, { passive: false });
    byId("zoom-in").addEventListener("click", () => this.zoomTo(this.zoom * 1.4));
    byId("zoom-out").addEventListener("click", () => this.zoomTo(this.zoom / 1.4));
    byId("fold").addEventListener("click", () => {
      this.folded = this.folded.length ? [] : this.repeats;
      this.draw();
    });
    const search = (advance) => {
      const wanted = byId("search").value.trim().toLowerCase();
      const found = [...this.nodes.keys()].filter((i) => wanted && `${this.nodes[i].label} ${this.nodes[i].type}`.toLowerCase().includes(wanted));
      this.hit = advance ? (this.hit + advance + found.length) % found.length : 0;
      byId("found").value = wanted ? `${found.length && this.hit + 1} of ${found.length}` : "";
      if (found.length) onNode(found[this.hit]);
    };
    byId("search").addEventListener("input", () => search(0));
    byId("search").addEventListener("keydown", ({ key, shiftKey }) => key === "Enter" && search(shiftKey ? -1 : 1));
  }

  // Reports arrive again and again, and a large drawing is slow to build, so `key` tells if it is new.
  show(backend, key) {
    if (key === this.key) return;
    this.key = key;
    this.nodes = backend?.nodes ?? [];
    this.folded = this.repeats = repeatsIn(backend?.steps ?? []);
    this.draw();
    this.zoomTo(Math.min(1, Math.max(0.7, (this.box.clientWidth - 20) / this.layout.width)));
    this.box.scrollTo((this.box.scrollWidth - this.box.clientWidth) / 2, 0);
  }

  draw() {
    this.boxes = withFolds(this.nodes, this.folded);
    this.layout = layOut(this.boxes);
    this.layout.root.setAttribute("width", this.layout.width * (this.zoom ??= 1));
    this.box.replaceChildren(this.layout.root);
    byId("fold").hidden = !this.repeats.length;
    byId("fold").setAttribute("aria-pressed", this.folded.length > 0);
  }

  unfold(fold) {
    this.folded = this.folded.filter((one) => one !== fold);
    this.draw();
  }

  // The middle of the view stays in place.
  zoomTo(zoom) {
    const { box } = this;
    const middle = [(box.scrollLeft + box.clientWidth / 2) / box.scrollWidth, (box.scrollTop + box.clientHeight / 2) / box.scrollHeight];
    this.zoom = Math.min(3, Math.max(0.05, zoom));
    this.layout.root.setAttribute("width", this.layout.width * this.zoom);
    box.scrollTo(middle[0] * box.scrollWidth - box.clientWidth / 2, middle[1] * box.scrollHeight - box.clientHeight / 2);
  }

  // `nodes` are indices. With `reveals`, the first is unfolded and scrolled into view.
  select(nodes, reveals) {
    const boxOfFirst = () => this.boxes.findIndex((box) => box.node === nodes[0]);
    if (reveals && nodes.length && boxOfFirst() < 0) {
      const step = this.nodes[nodes[0]].step ?? this.nodes.find((node) => node.inputs.includes(nodes[0]))?.step;
      this.unfold(this.folded.find(({ start, period, count }) => step >= start && step < start + period * count));
    }
    const wanted = new Set(nodes);
    this.boxes.forEach((box, i) => this.layout.elements[i].classList.toggle("selected", wanted.has(box.node)));
    if (reveals && nodes.length) reveal(this.box, this.layout.elements[boxOfFirst()]);
  }
}
