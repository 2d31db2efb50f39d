// The charts of the history.

const isEverPositive = (values) => values.some((value) => value > 0);
const one = (name, label) => (history) => [[label, history[name]]];
const unlessZero = (name, label) => (history) => (isEverPositive(history[name]) ? [[label, history[name]]] : []);

// A figure as served, with its progressive twin fainter behind it. A snapshot has only the one.
function servedFirst(name, label, history, view, tint = "series-0") {
  if (view.frozen) return [[label || view.model, history[name], { tint }]];
  const served = history[`served_${name}`], named = (kind) => (label ? `${label} ${kind.toLowerCase()}` : kind);
  return [
    [named("Served"), served, { tint, isSampled: true }],
    [named("Progressive"), history[name], { tint, isFaint: served.some(Number.isFinite) }],
  ];
}

const both = (name) => (history, view) => servedFirst(name, "", history, view);

// `lines` gives [label, values, style] for each, and a chart with none is left out. `range` is the least that its axis
// spans. A snapshot's report leaves out those that are about `learning`.
const TIMELINES = [
  {
    section: "quality", title: "Log loss", note: "Lower is better.",
    write: format.precise, named: true,
    lines: (history, view) => [
      ...servedFirst("logloss", view.model, history, view),
      ...servedFirst("shadow_logloss", "Shadow LR", history, view, "series-1").filter(([, , { isFaint }]) => !isFaint),
      ["Constant", history.constant_logloss, { tint: "unknown" }],
    ],
  },
  {
    section: "quality", title: "Normalised entropy", note: "Under 1, the model beats a constant.",
    write: format.precise, guide: 1, named: true, lines: both("normalised_entropy"),
  },
  {
    section: "quality", title: "Calibration", note: "Predicted over real clicks. Over 1 is too high.",
    write: format.precise, guide: 1, range: [0.8, 1.2], named: true, lines: both("calibration"),
  },
  {
    section: "quality", title: "AUC", note: "How well clicks are ranked. 0.5 is chance.",
    write: format.precise, named: true, lines: both("auc"),
  },
  {
    section: "quality", title: "Click rate", note: "The share of events with a click.",
    write: format.percent, range: [0], lines: one("click_rate", "Click rate"),
  },
  {
    section: "stream", title: "Throughput", note: "Events learned a second.", learning: true,
    write: format.short, range: [0], lines: one("events_per_second", "Events a second"),
  },
  {
    section: "stream", title: "Lag", note: "Records that have not been read yet.",
    write: format.short, range: [0],
    lines: (history, view) => (view.partitions.length ? [["Records", history.lag]] : []),
  },
  {
    section: "stream", title: "Event delay", note: "From an event's time to its being learned.", learning: true,
    write: format.duration, range: [0],
    lines: (history) => (history.by === "time" ? [["Delay", history.delay_seconds]] : []),
  },
  {
    section: "stream", title: "Match rate", note: "Clicks that found their impression.",
    write: format.percent, range: [0, 1], lines: one("match_rate", "Matched"),
  },
  {
    section: "stream", title: "Rejects", note: "Records that could not be used.",
    write: format.percent, range: [0], lines: unlessZero("rejected_share", "Rejected"),
  },
  {
    section: "features", title: "Missing values", note: "Share of events, for the fields that stand out.",
    write: format.percent, range: [0], named: true, lines: (history) => Object.entries(history.missing),
  },
  {
    section: "features", title: "Unseen values", note: "Values new to the model, for fields that stand out.",
    write: format.percent, range: [0], named: true, lines: (history) => Object.entries(history.unseen),
  },
  {
    section: "features", title: "Table", note: "If evicted features keep returning, raise the memory.", learning: true,
    write: format.percent, range: [0, 1], named: true,
    lines: (history) => [["Rows in use", history.table_fill], ["Features returning", history.returning_share]],
  },
];

const FAINT = "59"; // the opacity that follows a colour's six hex digits
const SHADES = { paused: "Learning paused", held: "Snapshots held" };

function timelineCard({ section, title, note }) {
  const canvas = Object.assign(element("canvas"), { role: "img", ariaLabel: `${title}: a chart of its history` });
  const parts = [element("h3", "", title), element("p", "note", note), element("div", "plot", canvas), element("ul", "legend")];
  return find(`#${section} .grid`).appendChild(element("article", "card timeline", ...parts));
}

// Where each point starts and ends on the x axis.
function extents({ by, time, seconds, events }) {
  return time.map((end, at) => (by === "time" ? [end - seconds[at], end] : [events[at - 1] ?? 0, events[at]]));
}

// The line breaks where the learner was not running. A sampled one joins across events of which none was sampled.
function points(spans, values, isSampled, { events }) {
  return spans.flatMap(([from, to], at) => {
    const isAfterGap = at > 0 && from - spans[at - 1][1] > Math.max(to - from, 1);
    const isSkipped = isSampled && values[at] === null && events[at] > (events[at - 1] ?? 0);
    return [...(isAfterGap ? [{ x: from, y: null }] : []), ...(isSkipped ? [] : [{ x: to, y: values[at] }])];
  });
}

function shadedStretches(history, spans) {
  const stretches = [];
  for (const name of Object.keys(SHADES)) {
    spans.forEach(([from, to], at) => {
      if (!history[name][at]) return;
      if (history[name][at - 1]) stretches.at(-1).to = to;
      else stretches.push({ from, to, fill: colour(name) });
    });
  }
  return stretches;
}

function drawTimeline(card, { write, guide, range = [], named }, series, history) {
  const spans = extents(history), byTime = history.by === "time", min = spans[0][0], max = spans.at(-1)[1];
  const lines = series.map(([label, values, { tint, isSampled, isFaint } = {}], place) => (
    { label, data: points(spans, values, isSampled, history), stroke: colour(tint ?? `series-${place}`) + (isFaint ? FAINT : "") }
  ));
  fill(card.lastElementChild, named || lines.length > 1 ? lines.map(({ label, stroke }) => legendKey([label, stroke])) : []);
  showChart(card.querySelector("canvas"), {
    lines,
    guide: guide && [min, max].map((x) => ({ x, y: guide })),
    stretches: shadedStretches(history, spans),
    xAxis: (width) => (byTime ? timeAxis(min, max, width) : countAxis(min, max)),
    yAxis: roundedAxis([...series.flatMap(([, values]) => values), guide, ...range], write, 5),
    distance: (across) => Math.abs(across),
    heading: ({ x }) => (byTime ? `${format.moment(x)} UTC` : `Event ${format.count(x)}`),
    describe: ({ y }, label) => `${format.clipped(label, 32)}: ${write(y)}`,
  });
}

const timelineCards = TIMELINES.map(timelineCard);

// Rows hold three charts, and the last ones two where that leaves no hole.
function balance(grid) {
  const cards = [...grid.children].filter((card) => !card.hidden), halves = [0, 4, 2][cards.length % 3];
  cards.forEach((card, place) => card.classList.toggle("half", place >= cards.length - halves));
}

function showTimelines(view) {
  const history = view.learned?.history;
  const lines = TIMELINES.map((timeline) =>
    history && !(view.frozen && timeline.learning) ? timeline.lines(history, view).filter(([, values]) => values.some(Number.isFinite)) : [],
  );
  const shades = Object.entries(SHADES).filter(([name]) => history && isEverPositive(history[name]));
  for (const legend of document.querySelectorAll(".heading .legend")) {
    fill(legend, shades.map(([name, label]) => legendKey([label, colour(name)])));
  }
  timelineCards.forEach((card, place) => showIf(card, lines[place].length));
  new Set(timelineCards.map((card) => card.parentElement)).forEach(balance);
  timelineCards.forEach((card, place) => card.hidden || drawTimeline(card, TIMELINES[place], lines[place], history));
}
