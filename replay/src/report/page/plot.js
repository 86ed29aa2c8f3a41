// A drawing with axes.

// Round whole steps that cut `span` into no more than about `most` parts.
const byteStep = (span, most) => 2 ** Math.max(0, Math.ceil(Math.log2(span / most)));
function countStep(span, most) {
  const least = Math.max(1, span / most);
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least);
}

function multiples(step, from, to) {
  const first = Math.ceil(from / step);
  const length = Math.max(0, Math.floor(to / step) - first + 1);
  return Array.from({ length }, (_, index) => (first + index) * step);
}

// A drawing as wide as `host`, with a vertical axis from 0 to `most`.
class Plot {
  constructor(host, { height, most, step, format }) {
    this.left = 58;
    this.right = Math.max(host.clientWidth - 4, this.left + 1);
    this.top = 20;
    this.bottom = this.top + height;
    this.most = Math.max(most, 1);
    this.root = svg("svg", { viewBox: `0 0 ${this.right + 4} ${this.bottom + 38}` });
    host.replaceChildren(this.root);
    this.area = this.add("rect", { class: "plot-area", ...this.box });
    for (const value of multiples(step(this.most, 6), 0, this.most)) {
      const y = Math.round(this.y(value)) + 0.5;
      this.add("line", { class: "grid", x1: this.left - 4, x2: this.right, y1: y, y2: y });
      this.add("text", { x: this.left - 8, y: y + 4, "text-anchor": "end" }, format(value));
    }
  }

  get width() {
    return this.right - this.left;
  }

  get box() {
    return { x: this.left, y: this.top, width: this.width, height: this.bottom - this.top };
  }

  add(tag, attributes, ...children) {
    return this.root.appendChild(svg(tag, attributes, ...children));
  }

  y(value) {
    return this.bottom - (value / this.most) * (this.bottom - this.top);
  }

  // A label under the horizontal axis, on its first or second line.
  under(x, line, text, anchor = "middle") {
    if (line === 0 && anchor === "middle") {
      this.add("line", { class: "tick", x1: x, x2: x, y1: this.bottom, y2: this.bottom + 4 });
    }
    this.add("text", { x, y: this.bottom + 18 + 14 * line, "text-anchor": anchor }, text);
  }
}

