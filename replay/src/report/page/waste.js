// The bars of the table of waste, all to one scale.

const PARTS = [
  ["live", "live"],
  ["rounding", "rounding"],
  ["holes", "holes in used pages"],
  ["free", "free pages kept"],
];

function drawWaste() {
  const hosts = all(".parts");
  const realRun = { name: "real run", usage: data.realRun, parts: [] };
  const rows = hosts.map((host) => data.rows[host.dataset.row] ?? realRun);
  const most = Math.max(1, ...rows.map(({ usage }) => usage.peak));
  rows.forEach(({ name, usage, parts }, index) => {
    const known = PARTS.map((part, index) => [...part, parts[index] ?? 0]);
    const rest = usage.peak - known.reduce((sum, [, , size]) => sum + size, 0);
    const shown = [...known, ["unsplit", "not split into parts", rest]].filter(([, , size]) => size > 0);
    for (const [kind, , size] of shown) {
      hosts[index].append(html("div", { class: kind, style: { width: `${(100 * size) / most}%` } }));
    }
    const describe = () => [
      `${name} at its peak`,
      ...shown.map(([kind, label, size]) => [
        keyed(label, `var(--${kind})`),
        `${count(size)} B, ${percent(size / usage.peak)}`,
      ]),
    ];
    exploreGrid(hosts[index], `The peak of ${name}`, { describe });
  });
}

