// The table of a plan's steps, with the slowest first.

const FIRST_ROWS = 200;

// `pick.rows` is how many to list. The `selected` step is listed in any case.
function profileContents(backend, selected, pick, update) {
  if (!backend?.steps) return [note(backend?.problem ?? "")];
  const total = backend.steps.reduce((sum, step) => sum + (step.median_us ?? 0), 0);
  const order = [...backend.steps.keys()].sort((a, b) => (backend.steps[b].median_us ?? 0) - (backend.steps[a].median_us ?? 0));
  const count = pick.rows ?? FIRST_ROWS;
  const row = (i) => {
    const step = backend.steps[i];
    return html("tr", { class: i === selected ? "picked" : "", style: stepColour(i), click: () => update({ step: i }) },
      html("td", {}, html("button", { "data-key": `step ${i}`, "aria-pressed": i === selected }, `${i + 1}. ${step.engine} `, html("span", { class: "faint" }, step.ops.join(" ")))),
      html("td", {}, backend.runs ? duration(step.median_us ?? null) : "not run"),
      shareCell(total && step.median_us / total, total ? `${(100 * step.median_us / total).toFixed(1)}%` : "–"),
      html("td", {}, metric(step.flops)), html("td", {}, `${metric(step.bytes)}${step.bytes < 1000 ? " " : ""}B`), roofCell(step));
  };
  return [
    html("div", { class: "top" }, html("span", { class: "total" }, `${backend.steps.length} step(s) on ${backendLabel(backend)}`),
      html("span", { class: "faint" }, backend.description), html("span", { class: "total" }, backend.runs ? duration(backend.median_us) : "not run")),
    busyNote(backend), backend.unmeasured ? note(`The plan is not timed: ${backend.unmeasured}`) : [],
    html("div", { class: "rows" },
      html("table", {}, headings("Step", "Time", "Share", "FLOPs", "Bytes", "Of the roof"), order.filter((i, place) => place < count || i === selected).map(row)),
      order.length > count ? note(html("button", { "data-key": "more", click: () => update({ rows: 4 * count }) }, `Show more of the other ${order.length - count}`)) : []),
  ];
}
