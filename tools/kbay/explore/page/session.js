// The page's state as the part of a link after the #, and the files that hold it.

const LINK_VERSION = 1;
const PICK_KEYS = ["backend", "contest", "engine", "language", "threads", "isa", "tune"];
const TEXT_KEYS = ["graph", "sizes", "arch", "kernel", "language", "flags", "threads", "tab", "theme"];
// The page as it arrived, which a saved file starts from.
const pristine = document.documentElement.cloneNode(true);

// `fallback` gives what the link leaves out.
function stateFromLink(link, fallback) {
  const fragment = new URLSearchParams(link.slice(link.indexOf("#") + 1));
  if (+fragment.get("version") > LINK_VERSION) throw new Error(`This link is of version ${fragment.get("version")}, and this release reads version ${LINK_VERSION}.`);
  const pick = (side) => ({
    ...Object.fromEntries(PICK_KEYS.map((key) => [key, fragment.get(key + side)])),
    contest: fragment.has(`contest${side}`) ? parseInt(fragment.get(`contest${side}`), 10) : null,
  });
  return { ...Object.fromEntries(TEXT_KEYS.map((key) => [key, fragment.get(key) ?? fallback[key] ?? ""])), diff: fragment.has("diff"), picks: [pick(0), pick(1)], drawn: 0 };
}

function fragmentOf(state, leftOut = []) {
  const fragment = new URLSearchParams({ version: LINK_VERSION });
  for (const key of TEXT_KEYS) if (!leftOut.includes(key) && (state[key] || key === "arch" || key === "sizes")) fragment.set(key, state[key]);
  if (state.diff) fragment.set("diff", "");
  state.picks.forEach((pick, side) => {
    for (const key of PICK_KEYS) if (pick[key] !== null) fragment.set(key + side, pick[key]);
  });
  return `#${fragment}`;
}

// One file that shows the results without a server, and that Open takes again.
function savePage(contents) {
  const page = pristine.cloneNode(true);
  page.querySelector("#state").textContent = JSON.stringify(contents).replaceAll("<", "\\u003c");
  const address = URL.createObjectURL(new Blob([`<!doctype html>\n${page.outerHTML}`], { type: "text/html" }));
  html("a", { href: address, download: "kbay-explorer.html" }).click();
  setTimeout(() => URL.revokeObjectURL(address), 60_000);
}

// The file is only parsed: nothing in it runs.
function linkInPage(text) {
  try {
    const saved = JSON.parse(new DOMParser().parseFromString(text, "text/html").getElementById("state").textContent);
    return saved.link ?? `#${new URLSearchParams({ graph: saved.report.graph, sizes: saved.sizes ?? "" })}`;
  } catch {
    throw new Error("This is not a page that the explorer has saved.");
  }
}
