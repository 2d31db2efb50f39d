// Line charts on a canvas: axes, shaded stretches, and a tooltip for the points nearest to the pointer.

const CHART_FONT = `11px ${getComputedStyle(document.body).fontFamily}`;
const TIME_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400];
// For steps below so many seconds, the part of "2030-01-31 23:59:59" to show.
const TICK_PARTS = [[60, 11, 19], [21600, 11, 16], [86400, 5, 16], [Infinity, 5, 10]];
const PIXELS_PER_TICK = 85, TITLE_PIXELS = 20;

function axis(min, max, step, write) {
  const first = Math.ceil(min / step - 1e-6), length = Math.floor(max / step + 1e-6) - first + 1;
  const values = Array.from({ length }, (_, at) => (first + at) * step);
  return { min, max, ticks: values.map((value) => ({ value, label: write(value) })) };
}

// 1, 2 or 5 times a power of ten.
const roundStep = (least) => [1, 2, 5, 10].map((each) => each * 10 ** Math.floor(Math.log10(least))).find((step) => step >= least);
const countAxis = (min, max) => axis(min, max, roundStep(Math.max((max - min) / 5, 1)), format.short);

// From the tick below the values to the tick above them.
function roundedAxis(values, write, steps) {
  let min = Math.min(...values.filter(Number.isFinite)), max = Math.max(...values.filter(Number.isFinite));
  if (max - min <= 1e-9 * Math.abs(max)) [min, max] = max ? [min - Math.abs(min) / 20, max + Math.abs(max) / 20] : [0, 1];
  const step = roundStep((max - min) / steps);
  return axis(Math.floor(min / step + 1e-6) * step, Math.ceil(max / step - 1e-6) * step, step, write);
}

function timeAxis(min, max, width) {
  const least = ((max - min) * PIXELS_PER_TICK) / Math.max(width, PIXELS_PER_TICK);
  const step = TIME_STEPS.find((each) => each >= least) ?? Math.ceil(least / 86400) * 86400;
  if (Math.ceil(min / step) * step > max) min = Math.floor(min / step) * step; // so that there is a tick
  return axis(min, max, step, (time) => format.moment(time).slice(...TICK_PARTS.find(([below]) => step < below).slice(1)));
}

const chartResizes = new ResizeObserver((entries) => entries.forEach(({ target }) => paint(target)));

// A line is {label, data, stroke, radius}, and breaks where a point's y is null. `guide` has the points of a dashed line.
function showChart(canvas, chart) {
  if (!canvas.chart) canvas.after(element("ul", "legend tooltip"));
  canvas.chart = chart;
  canvas.onpointermove = canvas.onpointerdown = ({ offsetX, offsetY }) => paint(canvas, [offsetX, offsetY]);
  canvas.onpointerleave = ({ pointerType }) => pointerType === "touch" || paint(canvas, null);
  chartResizes.observe(canvas);
  paint(canvas);
}

function paint(canvas, pointer = canvas.pointer) {
  const { chart, clientWidth: width, clientHeight: height } = canvas, pen = canvas.getContext("2d");
  Object.assign(canvas, { pointer, width: Math.round(width * devicePixelRatio), height: Math.round(height * devicePixelRatio) });
  pen.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(pen, { font: CHART_FONT, textBaseline: "middle", lineJoin: "round" });
  const x = (chart.x = chart.xAxis(width)), y = chart.yAxis, titles = x.title ? TITLE_PIXELS : 0;
  // The least margin lines the charts up with each other.
  const left = titles + Math.max(46, ...y.ticks.map(({ label }) => Math.ceil(pen.measureText(label).width) + 12));
  const right = width - 20, top = 12, bottom = height - 25 - titles;
  const across = (value) => left + ((value - x.min) / (x.max - x.min || 1)) * (right - left);
  const down = (value) => bottom - ((value - y.min) / (y.max - y.min)) * (bottom - top);

  const box = (fillStyle, ...sides) => Object.assign(pen, { fillStyle }).fillRect(...sides.map(Math.round));
  const text = (textAlign, ...what) => Object.assign(pen, { textAlign, fillStyle: colour("soft") }).fillText(...what);
  function dot(point, fillStyle, radius) {
    pen.beginPath();
    pen.arc(across(point.x), down(point.y), radius, 0, 2 * Math.PI);
    Object.assign(pen, { fillStyle }).fill();
  }
  function trace(data, strokeStyle, lineWidth, dashes = []) {
    pen.beginPath();
    data.forEach((point, at) => point.y === null || pen[data[at - 1]?.y === null ? "moveTo" : "lineTo"](across(point.x), down(point.y)));
    pen.setLineDash(dashes);
    Object.assign(pen, { strokeStyle, lineWidth }).stroke();
  }

  for (const { value, label } of x.ticks) {
    box(colour("line"), across(value), top, 1, bottom - top);
    text("center", label, across(value), bottom + 13);
  }
  for (const { value, label } of y.ticks) {
    box(colour("line"), left, down(value), right - left, 1);
    text("right", label, left - 6, down(value));
  }
  for (const { from, to, fill } of chart.stretches ?? []) box(fill, across(from), top, Math.max(across(to) - across(from), 1), bottom - top);
  if (chart.guide) trace(chart.guide, colour("unknown"), 1, [4, 4]);
  for (const { data, stroke, radius } of chart.lines.toReversed()) {
    trace(data, stroke, 1.75);
    const isAlone = (at) => (data[at - 1]?.y ?? data[at + 1]?.y ?? null) === null;
    data.forEach((point, at) => point.y !== null && (radius || isAlone(at)) && dot(point, stroke, radius ?? 2));
  }

  const tooltip = canvas.nextElementSibling;
  const pointed = pointer ? nearest(chart, (point) => chart.distance(across(point.x) - pointer[0], down(point.y) - pointer[1])) : [];
  if (showIf(tooltip, pointed.length)) {
    const [[first]] = pointed, heading = chart.heading ? [element("b", "", chart.heading(first))] : [];
    for (const [point, { stroke }] of pointed) dot(point, stroke, 4.5);
    fill(tooltip, [...heading, ...pointed.map(([point, { label, stroke }]) => legendKey([chart.describe(point, label), stroke]))]);
    const beside = across(first.x) + (across(first.x) > width / 2 ? -tooltip.offsetWidth - 8 : 8);
    const within = (place, room) => `${Math.max(Math.min(place, room), 0)}px`;
    tooltip.style.left = within(beside, width - tooltip.offsetWidth);
    tooltip.style.top = within(down(first.y) - tooltip.offsetHeight / 2, height - tooltip.offsetHeight);
  }
  if (titles) {
    text("center", x.title, (left + right) / 2, height - titles / 2);
    pen.rotate(-Math.PI / 2);
    text("center", y.title, -(top + bottom) / 2, titles / 2);
  }
}

// Each [point, line] at the least distance.
function nearest({ lines }, distance) {
  const all = lines.flatMap((line) => line.data.filter(({ y }) => y !== null).map((point) => [point, line, distance(point)]));
  const least = Math.min(...all.map((each) => each[2]));
  return all.filter((each) => each[2] === least);
}

function legendKey([label, stroke]) {
  const key = Object.assign(element("li", "", label), { title: label });
  key.style.setProperty("--key", stroke);
  return key;
}
