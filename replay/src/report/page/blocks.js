// What the blocks are like: their sizes, their lifetimes, and the threads that they pass between.
// Every count comes as a pair of blocks and bytes.

const blocksWeight = choice("blocks-choice", drawHistograms);

// Each bar has its pair, a `title` for the tooltip and a `tick` for the axis.
function drawHistogram(host, bars, unit) {
  const weight = Number(blocksWeight.value());
  const total = [0, 1].map((part) => bars.reduce((sum, { pair }) => sum + pair[part], 0) || 1);
  const most = Math.max(0, ...bars.map(({ pair }) => pair[weight])) * 1.04;
  const [step, format] = weight ? [byteStep, roundBytes] : [countStep, roundCount];
  const plot = new Plot(host, { height: 150, most, step, format });
  const pitch = plot.width / Math.max(bars.length, 8);
  const every = Math.ceil(48 / pitch);
  bars.forEach(({ pair, title, tick, apart }, index) => {
    const x = plot.left + index * pitch;
    const height = pair[weight] && Math.max(1, plot.bottom - plot.y(pair[weight]));
    const shape = { x: x + 1, y: plot.bottom - height, width: Math.max(1, pitch - 2), height };
    plot.add("rect", { class: apart ? "bar apart" : "bar", ...shape });
    const crowdsLast = bars.at(-1).apart && index > bars.length - 1 - every;
    if (apart || (index % every === 0 && !crowdsLast)) plot.under(x + pitch / 2, 0, tick);
  });
  plot.under(plot.left + plot.width / 2, 1, unit);
  if (bars.length === 0) return;
  const describe = (index) => {
    const [blocks, size] = bars[index].pair;
    return [
      bars[index].title,
      ["blocks", `${count(blocks)}, ${percent(blocks / total[0])}`],
      ["bytes", `${bytes(size)}, ${percent(size / total[1])}`],
    ];
  };
  const area = filled(plot.area, { width: pitch * bars.length });
  exploreGrid(host, `Blocks by ${unit}`, { area, across: bars.length, describe });
}

function drawHistograms() {
  const SMALLEST_CLASS = 3;
  const sizes = data.sizes.map((pair, bits) => {
    const [least, most] = [roundBytes(2 ** (bits - 1)), roundBytes(2 ** bits)];
    const title = bits === SMALLEST_CLASS ? `Up to ${most}` : `Over ${least}, up to ${most}`;
    return { pair, title, tick: most };
  });
  drawHistogram(byId("sizes"), sizes.slice(SMALLEST_CLASS), "size, at most");

  const lifetimes = data.lifetimes.map((pair, bits) => {
    const [least, most] = [Math.floor(2 ** (bits - 1)), 2 ** bits - 1];
    const range = least === most ? count(most) : `${count(least)} to ${count(most)}`;
    const tick = scaled(least, 1024, ["", " Ki", " Mi", " Gi"], true);
    return { pair, title: `Allocations while it lived: ${range}`, tick };
  });
  lifetimes.push({ pair: data.neverFreed, title: "Never freed", tick: "never", apart: true });
  const unit = "allocations until it was freed, at least";
  drawHistogram(byId("lifetimes"), lifetimes, unit);
}

function drawTraffic() {
  if (!data.traffic) return;
  const { threads, cells } = data.traffic;
  const most = Math.max(...cells.flat().map(([blocks]) => blocks));
  const tint = (colour, heat) => `color-mix(in oklab, var(--${colour}) ${heat}%, var(--panel))`;
  const cell = (from) => ([blocks, size], to) => {
    // Among the others, there is no telling whether a block stayed with its thread.
    const stayed = threads[from] === "others" ? "free" : "live";
    const heat = blocks && 8 + 52 * Math.sqrt(blocks / most);
    const style = { background: tint(from === to ? stayed : "holes", heat) };
    const describe = () => [
      `Allocated by ${threads[from]}, freed by ${threads[to]}`,
      ["blocks", count(blocks)],
      ["bytes", bytes(size)],
    ];
    return { element: html("td", { style }, blocks ? roundCount(blocks) : ""), describe, from, to };
  };
  const items = cells.map((row, from) => row.map(cell(from)));
  const heads = ["freed by →", ...threads].map((name) => html("th", { scope: "col" }, name));
  const rows = items.map((row, from) => {
    const head = html("th", { scope: "row" }, `from ${threads[from]}`);
    return html("tr", {}, head, ...row.map(({ element }) => element));
  });
  const table = html("div", { class: "scrolls" }, html("table", {}, html("tr", {}, ...heads), ...rows));
  const keys = [
    keyed("freed by its own thread", tint("live", 60)),
    keyed("by another", tint("holes", 60)),
    keyed("fainter is fewer", tint("holes", 14)),
    ...(threads.includes("others") ? [keyed("among the others", tint("free", 60))] : []),
  ];
  byId("traffic").append(table, html("ul", { class: "legend" }, ...legend(keys)));
  const neighbour = ({ from, to }, across, up) =>
    items[within(threads.length, from - up)][within(threads.length, to + across)];
  exploreItems(table, "Traffic between threads", { items: items.flat(), neighbour });
}

