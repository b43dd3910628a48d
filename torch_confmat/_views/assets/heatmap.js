// Draws a window of the matrix as large as is legible, and moves it over the rest.
class HeatMap {
  static DECISIONS = ["TN", "FP", "FN", "TP"];
  static SHORT = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 2 });

  constructor(onSelect) {
    this.onSelect = onSelect;
    this.node = byId("map");
    this.cursor = [0, 0]; // places in the current order
    this.corner = [0, 0];
    this.selected = null; // places in frame.names
    this.node.addEventListener("keydown", (event) => this.key(event));
    this.node.addEventListener("focus", () => this.describe(this.cursor));
    byId("scale").addEventListener("change", () => this.draw());
    byId("order").addEventListener("change", () => {
      this.cursor = [0, 0];
      this.show(this.frame);
    });
    byId("previous").addEventListener("click", () => this.page(-1));
    byId("next").addEventListener("click", () => this.page(1));
    byId("overview").addEventListener("click", ({ offsetX, offsetY, target }) => {
      this.centre([offsetY / target.clientHeight, offsetX / target.clientWidth].map((at, axis) => Math.floor(at * this.shape[axis])));
    });
    addEventListener("resize", () => this.draw());
  }

  show(frame) {
    // The places of a selection mean nothing in a frame that holds other classes.
    if (this.frame && String(this.frame.names) !== String(frame.names)) this.selected = null;
    this.frame = frame;
    this.multilabel = frame.kind === "multilabel";
    this.rows = byId("order").value === "together" ? frame.together : frame.names.map((_, index) => index);
    this.columns = this.multilabel ? [3, 2, 1, 0] : this.rows;
    this.shape = [this.rows.length, this.columns.length];
    let cell = 0;
    this.counts = new Map(frame.gaps.map((gap, index) => [(cell += gap), frame.counts[index]]));
    if (this.selected) this.select(this.selected);
    else this.draw();
  }

  facts(row, column) {
    const { names, rowTotals, columnTotals } = this.frame;
    const count = this.counts.get(row * this.shape[1] + column) ?? 0;
    const [actual, predicted] = this.multilabel ? [2 * row + (column >> 1), 2 * row + (column & 1)] : [row, column];
    const name = (index) => (this.multilabel ? (index & 1 ? "" : "not ") + names[row] : names[index]);
    return {
      count,
      actual: name(actual),
      predicted: name(predicted),
      right: actual === predicted,
      row: count && count / rowTotals[actual],
      column: count && count / columnTotals[predicted],
    };
  }

  describe([i, j]) {
    const cell = this.facts(this.rows[i], this.columns[j]);
    byId("readout").replaceChildren(
      make("strong", {}, nameNode(cell.actual), " → ", nameNode(cell.predicted)),
      `: ${amount(cell.count)}, ${percent(cell.row)} of the actual class, ${percent(cell.column)} of the predicted`,
    );
  }

  draw() {
    const room = this.node.parentElement.clientWidth - 30;
    const longest = Math.max(...this.frame.names.map((name) => name.length));
    const label = Math.min(16 + 8 * longest, 170, 0.3 * room);
    const side = clamp(Math.floor((room - label) / Math.min(this.shape[1], 20)), 30, 64);
    const across = Math.max(1, Math.min(this.shape[1], Math.floor((room - label) / side)));
    this.span = [this.multilabel ? Math.min(this.shape[0], 20) : across, across];
    for (const axis of [0, 1]) {
      const at = (this.cursor[axis] = clamp(this.cursor[axis], 0, this.shape[axis] - 1));
      this.corner[axis] = clamp(clamp(this.corner[axis], at - this.span[axis] + 1, at), 0, this.shape[axis] - this.span[axis]);
    }
    const [down, along] = [0, 1].map((axis) => Array.from({ length: this.span[axis] }, (_, n) => this.corner[axis] + n));
    const upright = !this.multilabel && 8 * longest > side ? " upright" : "";
    const head = (className, name) => make("div", { className, title: name }, nameNode(name));
    const heads = this.multilabel ? HeatMap.DECISIONS : this.frame.names;
    const nodes = [make("div", {}), ...along.map((j) => head(`column${upright}`, heads[this.columns[j]]))];
    for (const i of down) nodes.push(head("row", this.frame.names[this.rows[i]]), ...along.map((j) => this.cell(i, j)));
    this.node.style.gridTemplate = `auto repeat(${down.length}, ${this.multilabel ? 30 : side}px) / ${label}px repeat(${across}, ${side}px)`;
    this.node.replaceChildren(...nodes);
    this.describe(this.cursor);
    this.drawOverview();
  }

  cell(i, j) {
    const place = [this.rows[i], this.columns[j]];
    const facts = this.facts(...place);
    const scale = document.querySelector("#scale :checked").value;
    const share = scale === "column" ? facts.column : facts.row;
    const node = make("div", { className: "cell" });
    if (facts.count) {
      const count = facts.count < 1e4 && Number.isInteger(facts.count) ? facts.count : HeatMap.SHORT.format(facts.count);
      node.textContent = scale === "counts" ? count : share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`;
      // The square root makes a rare error visible.
      const lightness = facts.right ? 96 - 64 * share : 94 - 62 * Math.sqrt(share);
      node.style.background = `hsl(${facts.right ? "208 70%" : "24 92%"} ${lightness}%)`;
      node.style.color = lightness < (facts.right ? 46 : 41) ? "white" : "black";
    }
    node.dataset.cell = place;
    node.classList.toggle("cursor", i === this.cursor[0] && j === this.cursor[1]);
    node.classList.toggle("selected", String(place) === String(this.selected));
    node.onmouseenter = () => this.describe([i, j]);
    node.onclick = () => this.toggle([i, j]);
    return node;
  }

  drawOverview() {
    byId("navigator").hidden = this.span[0] === this.shape[0] && this.span[1] === this.shape[1];
    const range = (axis) => `${this.corner[axis] + 1}–${this.corner[axis] + this.span[axis]}`;
    byId("window").textContent = `Rows ${range(0)} and columns ${range(1)} of ${amount(this.shape[0])} classes. Click the overview to jump.`;
    const size = 300;
    const pen = Object.assign(byId("overview"), { width: size, height: size }).getContext("2d");
    const [tall, wide] = this.shape.map((length) => size / length);
    const [top, left] = [this.rows, this.columns].map((order) => new Map(order.map((index, place) => [index, place])));
    for (const cell of this.counts.keys()) {
      const [row, column] = [Math.floor(cell / this.shape[1]), cell % this.shape[1]];
      const facts = this.facts(row, column);
      pen.fillStyle = `rgb(${facts.right ? "23 96 156" : "217 90 8"} / ${Math.sqrt(facts.row)})`;
      pen.fillRect(left.get(column) * wide, top.get(row) * tall, Math.max(wide, 1.5), Math.max(tall, 1.5));
    }
    pen.lineWidth = 3;
    pen.strokeRect(this.corner[1] * wide, this.corner[0] * tall, this.span[1] * wide, this.span[0] * tall);
  }

  centre(cursor) {
    this.cursor = cursor;
    // Where it can, the window holds the same classes on both axes.
    const near = !this.multilabel && Math.abs(cursor[0] - cursor[1]) < this.span[0] - 1;
    this.corner = cursor.map((at, axis) => (near ? (cursor[0] + cursor[1]) >> 1 : at) - ((this.span[axis] - 1) >> 1));
    this.draw();
  }

  page(direction) {
    this.corner = this.corner.map((at, axis) => clamp(at + direction * this.span[axis], 0, this.shape[axis] - this.span[axis]));
    this.cursor = [...this.corner];
    this.draw();
  }

  select(place) {
    this.selected = place;
    this.centre([this.rows.indexOf(place[0]), this.columns.indexOf(place[1])]);
    this.onSelect();
  }

  toggle(cursor) {
    const place = [this.rows[cursor[0]], this.columns[cursor[1]]];
    this.cursor = cursor;
    this.selected = String(place) === String(this.selected) ? null : place;
    this.draw();
    this.onSelect();
  }

  key(event) {
    const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
    if (step) {
      this.cursor = this.cursor.map((at, axis) => at + step[axis]);
      this.draw();
    } else if (event.key === "PageUp" || event.key === "PageDown") this.page(event.key === "PageUp" ? -1 : 1);
    else if (event.key === "Enter" || event.key === " ") this.toggle(this.cursor);
    else if (event.key === "Escape") {
      this.selected = null;
      this.draw();
      this.onSelect();
    } else return;
    event.preventDefault();
    byId("spoken").textContent = byId("readout").textContent;
  }
}
