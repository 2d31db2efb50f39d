// The heat map of field pairs, and the list of the strongest.

const LABELLED_FIELDS = 20, LISTED_PAIRS = 10, LABEL_PIXELS = 92;
const POINTING_HINT = "Point at a cell for its pair.";

function fittedLabel(context, name) {
  let most = 24;
  while (most > 2 && context.measureText(format.clipped(name, most)).width > LABEL_PIXELS - 8) most--;
  return format.clipped(name, most);
}

function drawLabels(context, names, cell, side) {
  Object.assign(context, { font: CHART_FONT, fillStyle: colour("soft"), textAlign: "right", textBaseline: "middle" });
  names.forEach((name, place) => {
    const label = fittedLabel(context, name), middle = (place + 0.5) * cell;
    context.fillText(label, LABEL_PIXELS - 6, middle);
    context.save();
    context.translate(LABEL_PIXELS + middle, side + 6);
    context.rotate(-Math.PI / 2);
    context.fillText(label, 0, 0);
    context.restore();
  });
}

function drawHeatMap(canvas, names, strengths, strongest) {
  const size = canvas.clientWidth, margin = names.length <= LABELLED_FIELDS ? LABEL_PIXELS : 0;
  const cell = (size - margin) / names.length, gap = cell > 8 ? 1.5 : 0, context = canvas.getContext("2d");
  canvas.width = canvas.height = Math.round(size * devicePixelRatio);
  context.scale(devicePixelRatio, devicePixelRatio);
  if (margin) drawLabels(context, names, cell, size - margin);
  context.fillStyle = colour("series-0");
  strengths.forEach((row, y) =>
    row.forEach((strength, x) => {
      context.globalAlpha = 0.04 + (0.96 * strength) / strongest;
      context.fillRect(margin + x * cell, y * cell, cell - gap, cell - gap);
    }),
  );
  canvas.onpointermove = canvas.onpointerdown = ({ offsetX, offsetY }) => {
    const x = Math.floor((offsetX - margin) / cell), y = Math.floor(offsetY / cell), strength = strengths[y]?.[x];
    find("#pairs .readout").textContent =
      strength === undefined ? POINTING_HINT : `${names[y]} × ${names[x]}: ${format.fixed(strength)}`;
  };
}

function showPairs(fields, pairs) {
  const ranked = (pairs ?? []).flatMap((row, y) => row.map((strength, x) => ({ x, y, strength })).slice(y));
  const strongest = ranked.filter((pair) => pair.strength > 0).sort((a, b) => b.strength - a.strength).slice(0, LISTED_PAIRS);
  if (!showIf(find("#pairs"), strongest.length)) return;
  fill(find("#pairs ol"), strongest.map(({ x, y, strength }) => {
    const title = `${fields[y].name} × ${fields[x].name}`;
    return Object.assign(element("li", "", element("span", "", title), element("b", "", format.fixed(strength))), { title });
  }));

  let shown = [...fields.keys()];
  if (showIf(find("#pairs label"), fields.length > LABELLED_FIELDS) && !find("#pairs input").checked) {
    const peaks = pairs.map((row) => Math.max(...row));
    shown = shown.sort((a, b) => peaks[b] - peaks[a]).slice(0, LABELLED_FIELDS).sort((a, b) => a - b);
  }
  find("#pairs label span").textContent = `Show all ${fields.length} fields, not only the strongest ${LABELLED_FIELDS}`;
  find("#pairs .readout").textContent ||= POINTING_HINT;
  const strengths = shown.map((y) => shown.map((x) => pairs[y][x]));
  drawHeatMap(find("#pairs canvas"), shown.map((place) => fields[place].name), strengths, strongest[0].strength);
}
