// A table of any length that builds only the rows in view. It is one Tab stop, and the arrow keys move inside it.
//
// A column has a `key`, a `label`, perhaps a `note` under that, a `className`, `make(id)` for a cell's content and `update(content, row)`.

import { h, syncChildren, write } from "./dom.js";

// The style sheet has the same.
const ROW_PIXELS = 46;
const SPARE_ROWS = 6;

export class Grid {
  #columns = [];
  #rows = [];
  // The keyboard's place. It follows its session when the order changes. A null id is the heading.
  #active = { id: undefined, column: 0 };
  #head = h("tr", { "aria-rowindex": 1 });
  #body = h("tbody");
  #sizer = h("div", { className: "sizer" });
  #table;
  #onSort;
  #toRestore;
  pointedAt = false;

  // `place` is that of an earlier grid, to go on from.
  constructor(label, onSort, signal, place) {
    this.#toRestore = place;
    this.#onSort = onSort;
    this.#table = h("table", { role: "grid", tabIndex: 0, "aria-label": label }, h("thead", {}, this.#head), this.#body);
    this.#table.onkeydown = (event) => this.#press(event);
    this.#body.onclick = ({ target }) => {
      const cell = target.closest("td");
      if (cell) this.#active = { id: cell.parentNode.dataset.key, column: cell.cellIndex };
    };
    this.#body.onpointerenter = (event) => (this.pointedAt = event.pointerType === "mouse");
    this.#body.onpointerleave = () => (this.pointedAt = false);
    this.#sizer.append(this.#table);
    this.node = h("div", { className: "grid", onscroll: () => this.#draw() }, this.#sizer);
    const resizing = new ResizeObserver(() => this.#draw());
    resizing.observe(this.node);
    signal.addEventListener("abort", () => resizing.disconnect());
  }

  get place() {
    const { scrollTop: top, scrollLeft: left } = this.node;
    return { top, left, active: this.#active, focused: this.#table.contains(document.activeElement) };
  }

  show(columns, rows, sort) {
    const byKey = new Map(columns.map((column) => [column.key, column]));
    const make = (key) => {
      const { label, className } = byKey.get(key);
      return h("th", { scope: "col", className }, h("button", { type: "button", tabIndex: -1, onclick: () => this.#onSort(key) }, label), h("small"));
    };
    syncChildren(this.#head, [...byKey.keys()], make, (heading, key) => {
      heading.title = byKey.get(key).title ?? "";
      write(heading.lastChild, byKey.get(key).note ?? "");
      heading.ariaSort = key === sort.key ? (sort.descending ? "descending" : "ascending") : null;
    });
    this.#columns = columns;
    this.#rows = rows;
    this.#table.ariaRowCount = rows.length + 1;
    this.#sizer.style.height = `${this.#head.offsetHeight + rows.length * ROW_PIXELS}px`;
    this.#draw();
  }

  #draw() {
    if (this.#toRestore && this.#rows.length && this.node.clientHeight) {
      const { top, left, active, focused } = this.#toRestore;
      this.#toRestore = null;
      this.#active = active;
      this.node.scrollTo(left, top);
      if (focused) this.#table.focus({ preventScroll: true });
    }
    const first = Math.max(0, Math.floor(this.node.scrollTop / ROW_PIXELS) - SPARE_ROWS);
    const shown = this.#rows.slice(first, first + Math.ceil(innerHeight / ROW_PIXELS) + 2 * SPARE_ROWS);
    const columns = new Map(this.#columns.map((column) => [column.key, column]));
    this.#table.style.setProperty("--above", `${first * ROW_PIXELS}px`);
    syncChildren(this.#body, shown.map((row) => row.id), () => h("tr"), (line, id, index) => {
      line.ariaRowIndex = first + index + 2;
      const make = (key) => h("td", { className: columns.get(key).className }, columns.get(key).make(id));
      syncChildren(line, [...columns.keys()], make, (cell, key) => columns.get(key).update?.(cell.firstChild, shown[index]));
    });
    const [before, cell] = [this.#table.querySelector(".active"), this.#activeCell()];
    if (before === cell) return;
    before?.classList.remove("active");
    cell?.classList.add("active");
    this.#table.ariaActiveDescendantElement = cell;
  }

  #activeIndex() {
    return this.#active.id === null ? -1 : Math.max(0, this.#rows.findIndex((row) => row.id === this.#active.id));
  }

  #activeCell() {
    const index = this.#activeIndex();
    const line = index < 0 ? this.#head : [...this.#body.children].find((each) => each.dataset.key === this.#rows[index]?.id);
    return line?.children[this.#active.column] ?? null;
  }

  #press(event) {
    if (event.altKey || event.metaKey) return;
    if (event.key === "Enter" || event.key === " ") {
      if (event.target !== this.#table) return;
      event.preventDefault();
      return this.#activeCell()?.querySelector("a, button:not([hidden])")?.click();
    }
    const page = Math.floor(this.node.clientHeight / ROW_PIXELS) - 1;
    const index = this.#activeIndex();
    const down = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, Home: -index, End: Infinity }[event.key];
    const right = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    if (down === undefined && right === undefined) return;
    event.preventDefault();
    const row = Math.max(-1, Math.min(this.#rows.length - 1, index + (down ?? 0)));
    const column = Math.max(0, Math.min(this.#columns.length - 1, this.#active.column + (right ?? 0)));
    this.#active = { id: this.#rows[row]?.id ?? null, column };
    this.#table.focus({ preventScroll: true });
    const lowest = this.#head.offsetHeight + (row + 1) * ROW_PIXELS - this.node.clientHeight;
    if (row >= 0) this.node.scrollTop = Math.min(row * ROW_PIXELS, Math.max(lowest, this.node.scrollTop));
    this.#draw();
    this.#activeCell()?.scrollIntoView({ block: "nearest", inline: "nearest" });
  }
}
