// The heap maps, at one moment and over time. Hue shows how full the used pages are, and opacity how
// many of the pages are used.

// From empty to full. It darkens all the way, so it reads without colour vision too.
const RAMP = [
  [255, 176, 59],
  [240, 125, 56],
  [190, 86, 120],
  [92, 90, 178],
  [47, 98, 173],
];
const largestMap = Math.max(1, ...data.rows.map(({ map }) => map.bytes));
const mapCells = new Map(data.rows.map(({ map }) => [map, atob(map.cells)]));

// The share of a band's pages that are in use, and how full those are.
const cellOf = (map, band, column) =>
  [0, 1].map((part) => mapCells.get(map).charCodeAt(2 * (band * (columns + 2) + column) + part) / 255);

function cellColour([used, full]) {
  const position = full * (RAMP.length - 1);
  const stop = Math.min(Math.floor(position), RAMP.length - 2);
  const hue = RAMP[stop].map((low, part) => low + (RAMP[stop + 1][part] - low) * (position - stop));
  // The root keeps a few scattered pages visible.
  return [...hue, 255 * Math.sqrt(used)];
}

// An image of `width` by `height` cells that stretches over `box`.
function cellImage(box, width, height, cellAt) {
  const image = new ImageData(width, height);
  for (let pixel = 0; pixel < width * height; pixel += 1) {
    image.data.set(cellColour(cellAt(pixel % width, Math.floor(pixel / width))), 4 * pixel);
  }
  const canvas = html("canvas", { width, height });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return svg("image", { ...box, href: canvas.toDataURL(), preserveAspectRatio: "none" });
}

const cellStrip = (length, cellAt) =>
  svg("svg", { class: "strip" }, cellImage({ width: "100%", height: "100%" }, length, 1, cellAt));

function describeCell(map, band, column) {
  const [used, full] = cellOf(map, band, column);
  return [
    [`${bytes(map.bytes / map.addresses.length)} near`, map.addresses[band]],
    ["pages in use", percent(used)],
    ...(used > 0 ? [["those are filled to", percent(full)]] : []),
  ];
}

function describeHeap(map, column) {
  const [used, taken] = map.totals[column];
  return used > 0 ? `${bytes(used)} of pages in use, ${percent(taken / used)} full` : "nothing is live";
}

function drawMap(host, row) {
  const { name, map } = row;
  const bands = map.addresses.length;
  const plot = new Plot(host, { height: 170, most: largestMap, step: byteStep, format: roundBytes });
  drawTimeAxis(plot);
  const top = Math.min(plot.y(map.bytes), plot.bottom - 1);
  const box = { ...plot.box, y: top, height: plot.bottom - top };
  const area = plot.add("rect", { class: "ground", ...box });
  if (bands === 0) return;
  plot.root.append(cellImage(box, columns, bands, (x, y) => cellOf(map, bands - 1 - y, x)));
  markMoments(host, plot, [row]);
  const describe = (column, band) => [
    momentTitle(momentIn(row, column)),
    ["whole heap", describeHeap(map, column)],
    ...describeCell(map, band, column),
  ];
  const grid = { area, across: columns, up: bands, start: row.peak.column };
  exploreGrid(host, `Heap map of ${name}`, { ...grid, describe, choose: chooseColumn });
}

const drawMaps = () => all(".map").forEach((host, index) => drawMap(host, data.rows[index]));

// A strip for each row, of its heap at the moment that the reader has chosen.
function drawHeaps() {
  const heap = (row) => {
    const [{ name, map }, moment] = [row, momentOf(row)];
    const when = moment.isEnd ? "At the end" : momentTitle(moment);
    const strip = html("div", { style: { width: `${(100 * map.bytes) / largestMap}%` } });
    const bands = map.addresses.length;
    if (bands > 0) {
      strip.append(cellStrip(bands, (band) => cellOf(map, band, moment.mapColumn)));
      const describe = (band) => [when, ...describeCell(map, band, moment.mapColumn)];
      exploreGrid(strip, `The heap of ${name}`, { across: bands, describe });
    }
    const figures = html("small", {}, `${when}: ${describeHeap(map, moment.mapColumn)}`);
    return html("figure", {}, html("figcaption", {}, name, " ", figures), strip);
  };
  byId("heaps")?.replaceChildren(...data.rows.map(heap));
}

function drawMapKey() {
  const STEPS = 32;
  const ramp = (name, used) =>
    html("li", {}, cellStrip(STEPS, (step) => [used, step / (STEPS - 1)]), name);
  const ramps = [ramp("all pages in use", 1), ramp("a quarter", 0.25), ramp("a few", 0.04), ramp("none", 0)];
  const hues = "Used pages go from orange, nearly empty, to blue, full. The fewer are used, the fainter:";
  byId("map-key")?.append(hues, html("ul", { class: "legend" }, ...ramps));
}

