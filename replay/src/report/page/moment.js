// The moment at which the heap is shown, and its marks on the charts over time.

const momentChoice = choice("moment-choice", showMoment);
const fullestColumn = data.live.indexOf(Math.max(...data.live));
let chosenColumn = fullestColumn;
// For each chart's host, a function that draws its marks.
const momentMarkers = new Map();

// A row's moment: its event, its `column` on the axis, and the `mapColumn` that holds its heap.
// After the columns of the axis, a map has one for the pinning table and one for the end.
function momentOf(row) {
  const kind = momentChoice.value();
  if (kind === "pinning") return { ...row.pinning, mapColumn: columns };
  if (kind === "end") return { column: columns - 1, mapColumn: columns + 1, isEnd: true };
  return momentIn(row, kind === "peak" ? row.peak.column : chosenColumn);
}

// What a column of a row's map shows: its fullest moment, or the row's peak if that is in it.
function momentIn(row, column) {
  const event = column === row.peak.column ? row.peak.event : data.events[column];
  return { event, column, mapColumn: column };
}

function chooseColumn(column) {
  chosenColumn = column;
  if (data.rows.length > 0) momentChoice.press("chosen");
}

// Keeps a line on a plot at the moment of each of `rows`.
function markMoments(host, plot, rows) {
  const marks = plot.add("g", { class: "moments" });
  const mark = (column) => {
    const x = columnX(plot, column);
    const line = svg("line", { x1: x, x2: x, y1: plot.top, y2: plot.bottom });
    return svg("g", { "data-column": column }, line, svg("path", { d: `M${x} ${plot.top}l-4 -6h8z` }));
  };
  momentMarkers.set(host, () => {
    marks.replaceChildren(...[...new Set(rows.map((row) => momentOf(row).column))].map(mark));
  });
}

function showMoment() {
  momentMarkers.forEach((draw) => draw());
  drawHeaps();
}

