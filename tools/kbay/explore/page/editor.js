// A text area over a highlighted copy of its visible lines, so that a long text stays quick.

const LINE_HEIGHT = 19;

class Editor {
  // `onLine` gets the number of the line that the caret has moved to.
  constructor(box, language, onLine) {
    this.text = box.querySelector("textarea");
    this.copy = box.querySelector("pre");
    this.language = language;
    this.attributesOf = () => ({});
    this.text.addEventListener("scroll", () => this.paint());
    new ResizeObserver(() => this.paint()).observe(box);
    const report = () => onLine(this.value.slice(0, this.text.selectionStart).split("\n").length);
    this.text.addEventListener("click", report);
    this.text.addEventListener("keyup", ({ key }) => /^(Arrow|Page)/.test(key) && report());
    this.text.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.ctrlKey || event.metaKey || event.isComposing) return;
      event.preventDefault();
      // This command keeps the undo history, which setting the value would lose.
      document.execCommand("insertText", false, `\n${this.value.slice(0, this.text.selectionStart).split("\n").at(-1).match(/^ */)[0]}`);
    });
  }

  get value() { return this.text.value; }
  set value(text) {
    this.text.value = text;
    this.text.scrollTo(0, 0);
  }

  paint() {
    const first = Math.max(0, Math.floor(this.text.scrollTop / LINE_HEIGHT) - 1);
    const lines = this.value.split("\n").slice(first, first + Math.ceil(this.text.clientHeight / LINE_HEIGHT) + 2);
    this.copy.replaceChildren(...lines.map((line, i) =>
      html("div", { "data-line": first + i + 1, ...this.attributesOf(first + i + 1) }, painted(line, this.language))));
    this.copy.style.translate = `${-this.text.scrollLeft}px ${first * LINE_HEIGHT - this.text.scrollTop}px`;
  }

  reveal(line) {
    const top = (line - 1) * LINE_HEIGHT - this.text.scrollTop;
    if (top < 0 || top > this.text.clientHeight - 2 * LINE_HEIGHT) this.text.scrollTop += top - this.text.clientHeight / 2;
    this.paint();
  }
}
