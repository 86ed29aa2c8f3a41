// The axis that all charts over time share: the log's clock, or its events if it has none.

const columns = data.events.length;
const axisLength = data.axis.end - data.axis.start;
const offsetX = (plot, offset) => plot.left + (offset / axisLength) * plot.width;
const columnX = (plot, column) => plot.left + ((column + 0.5) / columns) * plot.width;

function drawTimeAxis(plot) {
  const { has_clock: hasClock, start, end } = data.axis;
  const format = hasClock ? seconds : roundCount;
  const positions = multiples(countStep(axisLength, plot.width / 64), start, end - 1);
  // Far from zero, three digits cannot tell the ticks apart. Then they count from the start.
  const isRelative = new Set(positions.map(format)).size < positions.length;
  const ticks = isRelative ? multiples(positions[1] - positions[0], 0, axisLength - 1) : positions;
  for (const tick of ticks) {
    const x = offsetX(plot, (isRelative ? tick : tick - start) + (hasClock ? 0 : 0.5));
    if (x < plot.right - 14) plot.under(x, 0, (isRelative ? "+" : "") + format(tick));
  }
  if (!hasClock) plot.under(plot.left + plot.width / 2, 1, "events, as the trace has no clock");
}

function momentTitle({ column, event }) {
  if (event === 0) return "Before the first event";
  const time = seconds(data.axis.start + ((column + 0.5) / columns) * axisLength);
  return `Event ${count(event)}${data.axis.has_clock ? `, near ${time}` : ""}`;
}

const columnTitle = (column) => momentTitle({ column, event: data.events[column] });

// The points of a line through a value for each column.
function curvePoints(plot, values) {
  const inner = values.map((value, column) => [columnX(plot, column), plot.y(value)]);
  return [[plot.left, inner[0][1]], ...inner, [plot.right, inner.at(-1)[1]]].join(" ");
}

const areaPoints = (plot, values) =>
  `${plot.left},${plot.bottom} ${curvePoints(plot, values)} ${plot.right},${plot.bottom}`;

