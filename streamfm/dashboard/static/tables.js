// The tables. A column is [heading, a row's text, its class, a row's level]. Phones leave out the minor ones.

const SLICE_COLUMNS = [
  ["Slice", (slice) => `${slice.field}=${slice.value}`],
  ["Share", (slice) => format.share(slice.share), "number minor"],
  ["Click rate", (slice) => format.rate(slice.click_rate), "number"],
  ["Log loss", (slice) => format.fixed(slice.logloss), "number minor"],
  ["Calibration", (slice) => format.fixed(slice.calibration), "number"],
];
const FIELD_COLUMNS = [
  ["Field", (field) => field.name],
  ["Kind", (field) => field.kind],
  ["Missing", (field) => format.share(field.missing), "number"],
  ["Unseen", (field) => format.share(field.unseen), "number"],
];
const SNAPSHOT_COLUMNS = [
  ["Snapshot", (snapshot) => snapshot.name, "minor"],
  ["Written", (snapshot) => format.moment(Date.parse(snapshot.created) / 1000).slice(5)],
  ["Events", (snapshot) => format.count(snapshot.learned), "number"],
  ["Size", (snapshot) => `${snapshot.parent ? "delta, " : ""}${format.bytes(snapshot.bytes)}`, "number minor"],
  ["State", snapshotState, "prose", (snapshot) => (snapshot.state === "held" ? "warning" : "ok")],
];
const REJECT_COLUMNS = [
  ["Time", (reject) => format.moment(reject.time).slice(5)],
  ["Position", (reject) => reject.position, "prose"],
  ["Reason", (reject) => reject.explanation, "prose"],
];
const PARTITION_COLUMNS = [
  ["Partition", (partition) => partition.name],
  ["Lag", (partition) => format.count(partition.lag), "number"],
];

function snapshotState({ state, pinned, reason }) {
  return `${state}${pinned ? ", pinned" : ""}${state === "held" ? `: ${reason}` : ""}`;
}

function showTable(id, columns, rows) {
  const holder = find(`#${id} .rows`);
  if (!holder.firstChild) holder.append(element("table", "", element("thead", "", element("tr")), element("tbody")));
  fill(holder.querySelector("thead tr"), columns.map(([heading, , kind]) => element("th", kind, heading)));
  const cell = (row, [, text, kind = "", level]) =>
    Object.assign(element("td", `${kind} ${level?.(row) ?? ""}`, text(row)), kind ? {} : { title: text(row) });
  fill(holder.querySelector("tbody"), rows.map((row) => element("tr", "", ...columns.map((column) => cell(row, column)))));
  showIf(holder, rows.length);
  showIf(find(`#${id}`), rows.length);
}

function showRejects({ rejects, summary }) {
  const counts = [
    ...Object.entries(summary.rejected_by_reason),
    ...Object.entries(summary.join?.rejected_clicks_by_reason ?? {}).map(([reason, count]) => [`${reason} (clicks)`, count]),
  ].filter(([, count]) => count);
  const totals = counts.map(([reason, count]) => `${format.count(count)} ${reason.replaceAll("_", " ")}`);
  showTable("rejects", REJECT_COLUMNS, rejects);
  find("#rejects .note").textContent = totals.length ? `In all: ${totals.join(", ")}.` : "No record has been rejected.";
  showIf(find("#rejects"), summary.events || rejects.length);
}

function showTables(view) {
  const { slices = [], fields = [], unused_paths: unused = [] } = view.learned ?? {};
  showTable("slices", SLICE_COLUMNS, slices);
  showTable("fields", FIELD_COLUMNS, fields);
  showIf(find("#unused"), unused.length);
  fill(find("#unused ul"), unused.map((path) => element("li", "", path)));
  showTable("snapshots", SNAPSHOT_COLUMNS, view.snapshots);
  showTable("partitions", PARTITION_COLUMNS, view.partitions.toSorted((a, b) => b.lag - a.lag));
  showRejects(view);
}
