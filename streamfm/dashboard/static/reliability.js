// The reliability diagram.

function showReliability(id, groups) {
  if (!showIf(find(`#${id}`), groups.length)) return;
  const data = groups.map(({ predicted, observed }) => ({ x: predicted, y: observed }));
  const most = Math.max(...data.flatMap(({ x, y }) => [x, y])), rates = roundedAxis([0, most], format.percent, 6);
  showChart(find(`#${id} canvas`), {
    lines: [{ label: "Observed", data, stroke: colour("series-0"), radius: 4 }],
    guide: [{ x: 0, y: 0 }, { x: most, y: most }],
    xAxis: () => ({ ...rates, title: "Predicted click rate" }),
    yAxis: { ...rates, title: "Observed click rate" },
    distance: Math.hypot,
    describe: ({ x, y }) => `Predicted ${format.percent(x)}, observed ${format.percent(y)}`,
  });
}
