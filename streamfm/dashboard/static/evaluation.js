// The comparisons, and the holdout.

const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);

const GROUPED_COLUMN = ["Grouped AUC", (scorer) => format.fixed(scorer.grouped_auc), "number"];
const COMPARISON_COLUMNS = [
  ["Model", (scorer) => scorer.name],
  ["Events", (scorer) => format.count(scorer.events), "number minor"],
  ["Log loss", (scorer) => format.loss(scorer.logloss), "number"],
  ["AUC", (scorer) => format.fixed(scorer.auc), "number"],
  GROUPED_COLUMN,
  ["Calibration", (scorer) => format.fixed(scorer.calibration), "number"],
  ["Verdict", (scorer) => capitalised(scorer.verdict ?? ""), "prose", verdictLevel],
];

function verdictLevel({ is_real: isReal, difference }) {
  return isReal ? (difference < 0 ? "ok" : "warning") : "";
}

// The figures whose keys start with `prefix`, without it.
function withPrefix(prefix, figures) {
  const chosen = Object.entries(figures).filter(([key]) => key.startsWith(prefix));
  return Object.fromEntries(chosen.map(([key, value]) => [key.slice(prefix.length), value]));
}

// The run's own model comes first.
function showComparisons(id, name, own, comparisons) {
  const columns = COMPARISON_COLUMNS.filter((column) => column !== GROUPED_COLUMN || "grouped_auc" in own);
  showTable(id, columns, comparisons.length ? [{ ...own, name }, ...comparisons] : []);
}

function showEvaluation({ frozen, model, summary }) {
  const own = frozen ? { ...summary, events: summary.learned } : withPrefix("served_", summary);
  showComparisons("comparisons", model, own, summary.comparisons);

  const holdout = withPrefix("holdout_", summary);
  if (!showIf(find("#holdout"), holdout.events)) return;
  showHeadlines(find("#holdout .figures"), [["Events held out", format.count(holdout.events)], ...frozenHeadlines(holdout)]);
  showComparisons("holdout-comparisons", model, holdout, holdout.comparisons);
  showTable("holdout-slices", SLICE_COLUMNS, holdout.slices);
  showReliability("holdout-reliability", holdout.reliability);
}
