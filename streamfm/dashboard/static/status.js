// The top of the page: verdicts, findings and headline figures.

const QUESTIONS = { learning: "Learning", quality: "Quality", freshness: "Freshness" };
const FROZEN_QUESTIONS = { learning: "Input", quality: "Quality" };
const LEVEL_WORDS = { ok: "OK", warning: "Warning", critical: "Critical", unknown: "" };

function verdict([about, question], status) {
  const { level, text } = status[about];
  const heading = element("h3", "", `${question} `, element("b", "", LEVEL_WORDS[level]));
  return element("div", `card ${level}`, element("div", "", heading, element("p", "", text)));
}

function allClear({ monitored, learned }) {
  if (!monitored) return { level: "unknown", text: "Monitoring is turned off, so there are no charts" };
  if (!learned?.recent.events) return { level: "unknown", text: "No findings yet" };
  return { level: "ok", text: "No findings: nothing unusual in the events or in the model" };
}

// A headline is [name, value, ...the lines beneath].
function showHeadlines(list, headlines) {
  fill(list, headlines.filter(Boolean).map(([name, value, ...beneath]) =>
    element("div", "", element("dt", "", name), element("dd", "", value, ...beneath.map((line) => element("small", "", line)))),
  ));
}

function againstShadow(comparison) {
  if (!comparison?.interval) return ["Against shadow LR", "Unknown", "too few served scores"];
  const { difference, interval, is_real: isReal } = comparison;
  return [
    "Against shadow LR", isReal ? `Really ${difference < 0 ? "better" : "worse"}` : "May be chance",
    `${format.difference(difference)} served loss overall`, `95%: ${interval.map(format.difference).join(" to ")}`,
  ];
}

const groupedHeadline = (name, value) => value !== undefined && [name, format.fixed(value), "within groups"];

function learningHeadlines({ summary, learned }) {
  const recent = learned?.recent, shadow = summary.comparisons.find(({ name }) => name === "shadow LR");
  function quality(name, key, write) {
    const known = (value) => (Number.isFinite(value) ? write(value) : "Unknown"), overall = known(summary[`served_${key}`]);
    if (!recent) return [`Overall served ${name}`, overall, `Progressive: ${write(summary[key])}`];
    const progressive = [`Progressive: ${write(recent[key])} recent,`, `${write(summary[key])} overall`];
    return [`Recent served ${name}`, known(recent[`served_${key}`]), `${overall} overall`, ...progressive];
  }
  return [
    ["Events learned", format.count(summary.learned), `${format.count(summary.rejected)} rejected`],
    quality("log loss", "logloss", format.loss),
    (shadow || recent?.shadow_logloss) && againstShadow(shadow),
    quality("AUC", "auc", format.fixed),
    groupedHeadline("Served grouped AUC", summary.served_grouped_auc),
    quality("calibration", "calibration", format.fixed),
    ["Rows in the table", format.count(summary.rows), learned ? `of ${format.count(learned.capacity)}` : ""],
  ];
}

// Of a model that does not learn: a snapshot, or the final model on the holdout.
const frozenHeadlines = ({ logloss, auc, grouped_auc: grouped, calibration }) => [
  ["Log loss", format.loss(logloss)], ["AUC", format.fixed(auc)], groupedHeadline("Grouped AUC", grouped),
  ["Calibration", format.fixed(calibration), "predicted over real clicks"],
];

function snapshotHeadlines({ summary }) {
  return [["Events evaluated", format.count(summary.learned), `${format.count(summary.rejected)} rejected`], ...frozenHeadlines(summary)];
}

function meaning({ frozen, live, learned, summary: { delay, served_events: events, served_is_sample: isSample } }) {
  if (frozen) {
    const clicks = frozen.clicks.length ? `, with the clicks in ${frozen.clicks.join(", ")}` : "";
    return [`Snapshot ${frozen.snapshot} was evaluated on ${frozen.sources.join(", ")}${clicks}. The same model scored every event.`];
  }
  let basis = delay ? `No event ${live ? "has yet been" : "could be"} scored ${delay.text}` : "This run has none";
  if (events) basis = `They rest on ${isSample ? "a sample of " : ""}${format.count(events)} of this run's events, scored ${delay.text}`;
  if (events && !delay.events && !delay.seconds && learned?.recent.delay_seconds > 0) {
    basis += `. Of late, a model is about ${format.duration(learned.recent.delay_seconds)} behind the events when published, and ages until the next one`;
  }
  return [
    element("b", "", "Served"), ` figures judge the model that scorers would have had when each event was shown. ${basis}. `,
    element("b", "", "Progressive"), " figures judge a model that has learned every earlier event, as if feedback were instant, so they tend to look better.",
  ];
}

function showStatus(view) {
  const { frozen, learned } = view, findings = view.findings.length ? view.findings : [allClear(view)];
  document.title = view.findings.length ? `(${view.findings.length}) streamfm` : "streamfm";
  const run = [`${view.model} model`, learned && `${learned.fields.length} fields`, view.store, frozen && `snapshot ${frozen.snapshot}`];
  find("#run").textContent = run.filter(Boolean).join(" · ");
  fill(find("#verdicts"), Object.entries(frozen ? FROZEN_QUESTIONS : QUESTIONS).map((question) => verdict(question, view.status)));
  fill(find("#findings"), findings.map(({ level, text }) => element("li", level, element("span", "", text))));
  showHeadlines(find("#figures"), frozen ? snapshotHeadlines(view) : learningHeadlines(view));
  fill(find("#meaning"), [element("span", "", ...meaning(view))]);
}
