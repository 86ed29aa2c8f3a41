// Lets a reader ask any chart for its figures: by mouse, by touch or by keyboard.
// A description is a title, followed by rows of a label and a value.

const tip = byId("tip");
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };
let onTipHidden;

function hideTip() {
  tip.hidden = true;
  onTipHidden?.();
  onTipHidden = undefined;
}

// Shows a description beside a point of the window. `hidden` is called when it goes.
function showTip([title, ...rows], x, y, hidden) {
  const row = (cells) => html("div", {}, ...cells.map((cell) => html("span", {}, cell)));
  tip.replaceChildren(html("strong", {}, title), ...rows.map(row));
  tip.hidden = false;
  onTipHidden = hidden;
  // Measured at the left edge, where nothing squeezes it.
  tip.style.left = 0;
  const place = (at, size, room) => Math.max(0, at + 14 + size > room ? at - 14 - size : at + 14);
  const { clientWidth, clientHeight } = document.documentElement;
  tip.style.top = `${scrollY + place(y, tip.offsetHeight, clientHeight)}px`;
  tip.style.left = `${scrollX + place(x, tip.offsetWidth, clientWidth)}px`;
}

// A finger leaves the tooltip in place when it lifts, until the next touch.
addEventListener("pointerdown", hideTip, true);
addEventListener("keydown", (event) => event.key === "Escape" && hideTip());

// Wires up a chart. `pointAt(event)` and `move(across, up)` select a part of it and describe that
// part. `choose`, if there is one, acts on the selected part.
function explore(node, label, { pointAt, move, choose }) {
  filled(node, { tabindex: 0, role: "application", "aria-label": label });
  node.classList.add("explorable");
  node.onpointerdown = node.onpointermove = pointAt;
  node.onpointerleave = (event) => event.pointerType !== "touch" && hideTip();
  node.onfocus = () => node.matches(":focus-visible") && move(0, 0);
  node.onblur = () => node.matches(":hover") || hideTip();
  // The second click of a double click would act on whatever the first one had put there.
  node.onclick = (event) => {
    if (!choose || event.detail > 1) return;
    pointAt(event);
    choose();
  };
  node.onkeydown = (event) => {
    const jump = { Home: [-Infinity, 0], End: [Infinity, 0] }[event.key];
    const step = jump ?? ARROWS[event.key]?.map((it) => (event.shiftKey ? 10 * it : it));
    if (step) move(...step);
    else if (choose && ["Enter", " "].includes(event.key)) choose();
    else return;
    event.preventDefault();
  };
}

const within = (length, index) => Math.max(0, Math.min(length - 1, index));

// For a chart that is an even grid, `across` columns by `up` rows, over the element `area`.
function exploreGrid(node, label, { area = node, across = 1, up = 1, start = 0, describe, choose }) {
  let [column, row] = [start, Math.floor(up / 2)];
  const cursor = node.appendChild(html("div", { class: "cursor", hidden: "" }));
  const show = (pointer) => {
    hideTip();
    const [box, outer] = [area, node].map((it) => it.getBoundingClientRect());
    const [width, height] = [box.width / across, box.height / up];
    const [x, y] = [box.left + column * width, box.bottom - (row + 1) * height];
    const place = { left: x - outer.left, top: y - outer.top, width, height };
    Object.entries(place).forEach(([side, pixels]) => (cursor.style[side] = `${pixels}px`));
    cursor.hidden = across * up === 1;
    const beside = pointer ?? [x + width / 2, y + height / 2];
    showTip(describe(column, row), ...beside, () => (cursor.hidden = true));
  };
  explore(node, label, {
    pointAt({ clientX, clientY }) {
      const box = area.getBoundingClientRect();
      column = within(across, Math.floor(((clientX - box.left) / box.width) * across));
      row = within(up, Math.floor(((box.bottom - clientY) / box.height) * up));
      show([clientX, clientY]);
    },
    move(right, higher) {
      [column, row] = [within(across, column + right), within(up, row + higher)];
      show();
    },
    choose: choose && (() => choose(column)),
  });
}

// For a chart made of elements. Each item has its `element` and a `describe` function, and the
// arrow keys go from an item to the one that `neighbour(item, across, up)` gives.
function exploreItems(node, label, { items, start = items[0], neighbour, choose }) {
  let selected = start;
  const show = (x, y) => {
    hideTip();
    const { element, describe } = selected;
    element.classList.add("selected");
    showTip(describe(), x, y, () => element.classList.remove("selected"));
  };
  const next = (item, across, up) => items[within(items.length, items.indexOf(item) + across - up)];
  let isOnItem = true;
  explore(node, label, {
    pointAt({ target, clientX, clientY }) {
      const item = items.find(({ element }) => element.contains(target));
      [selected, isOnItem] = [item ?? selected, Boolean(item)];
      if (item) show(clientX, clientY);
      else hideTip();
    },
    move(across, up) {
      [selected, isOnItem] = [(neighbour ?? next)(selected, across, up) ?? selected, true];
      selected.element.scrollIntoView({ block: "nearest", inline: "nearest" });
      const box = selected.element.getBoundingClientRect();
      show(box.left + box.width / 2, box.bottom);
    },
    choose: choose && (() => isOnItem && choose(selected)),
  });
}

