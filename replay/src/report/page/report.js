// Draws the report.

// Each of these choices shows one table of several.
for (const name of ["pins", "pools"]) {
  choice(`${name}-choice`, (shown) => {
    all(`.${name}`).forEach((table, index) => (table.hidden = index !== Number(shown)));
  });
}

drawWaste();
drawPools();
drawMapKey();
drawTraffic();
if (data.flame) {
  wireFlameControls();
  wireFlameSearch();
  listFunctions();
}
drawToFit(() => {
  drawTimelines();
  drawMaps();
  showMoment();
  drawHistograms();
  byId("flame")?.style.removeProperty("height");
  drawFlame();
});
