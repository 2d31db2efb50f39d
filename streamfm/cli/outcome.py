"""What `streamfm train` and `evaluate` say when they end."""

import logging
from typing import Any

from streamfm.cli.console import printable
from streamfm.errors import StreamfmError
from streamfm.models.memory import readable_size
from streamfm.monitoring.progress import describe
from streamfm.settings import EvaluationSettings, Settings
from streamfm.wording import counted

log = logging.getLogger(__name__)


def tell_outcome(summary: dict[str, Any], settings: Settings, model: str, from_pipe: bool, as_json: bool) -> None:
    log.info("%s%s", "stopped: " if summary["stopped"] else "", describe(summary))
    if summary["learned"] >= 1000 and (summary["auc"] or 0) > 0.995:
        log.warning("the model is nearly always right: a field may give the label away")
    if summary["events"] and summary["events"] == summary["left_out_by_reason"].get("filtered"):
        raise StreamfmError("no record meets --where" if settings.events.where else "no record has a list to explode")
    _tell_served(summary, settings)
    tell_unused(summary, from_pipe)
    if settings.store.target is None:
        log.info("this only evaluated the model and kept nothing; --store DIR keeps it")
    elif summary["held"]:
        log.warning("scorers do not get snapshot %s: %s", summary["snapshot"], summary["held"])
    elif summary["snapshot"]:
        log.info("snapshot %s is in %s", summary["snapshot"], settings.store.target)

    asked, served = settings.evaluation, _without_prefix("served_", summary) | {"comparisons": summary["comparisons"]}
    holdout = _without_prefix("holdout_", summary)
    tell_gaps(holdout or served, asked)
    if asked.compare:
        _print_models(summary["models"])
    if not as_json and (asked.versus or asked.baseline or (asked.compare and asked.group_by)):
        print_evaluation("Served", served, model)
    else:
        for comparison in summary["comparisons"]:
            log.info("as served, %s", comparison["verdict"])
    if holdout and not as_json:
        print_evaluation("The final model on the held-out end", holdout, model)


def tell_gaps(figures: dict[str, Any], asked: EvaluationSettings) -> None:
    """Events that lack what the figures need."""
    if asked.group_by and figures.get("events") and figures.get("grouped_auc") is None:
        log.warning("there is no grouped AUC, as no value of %r has both outcomes", asked.group_by)
    for comparison in figures["comparisons"]:
        if lacking := figures["events"] - comparison["events"]:
            name, events = comparison["name"], counted(lacking, "event")
            log.warning("%s has no probability from 0 to 1 for %s, which its comparison leaves out", name, events)


def tell_unused(summary: dict[str, Any], from_pipe: bool) -> None:
    if summary["rejected"]:
        log.warning("rejected: %s", _listed(summary["rejected_by_reason"]))
    if summary["left_out"]:
        log.info("left out: %s", _listed(summary["left_out_by_reason"]))
    if summary["join"]:
        _describe_join(summary["join"], is_lost=from_pipe)


def print_evaluation(title: str, figures: dict[str, Any], model: str) -> None:
    print(f"{title}, on {counted(figures['events'], 'event')}:\n")
    columns = {
        "name": "",
        "logloss": "log loss",
        "auc": "AUC",
        "grouped_auc": "grouped AUC",
        "calibration": "calibration",
    }
    rows = [figures | {"name": model}]
    for each in figures["comparisons"]:
        rows += [each, each["ours"] | {"name": f"{model} on the same events"}] if "ours" in each else [each]
    _print_table({name: columns[name] for name in columns if name in {"name", *figures}}, rows)
    for comparison in figures["comparisons"]:
        print(printable(f"{comparison['verdict'][0].upper()}{comparison['verdict'][1:]}."), end="\n\n")
    if figures.get("reliability"):
        print("Click rates, in groups from the lowest scores to the highest:\n")
        _print_table({"predicted": "predicted", "observed": "observed"}, figures["reliability"])
    if figures.get("slices"):
        columns = {
            "name": "slice",
            "share": "share",
            "click_rate": "click rate",
            "logloss": "log loss",
            "calibration": "calibration",
        }
        _print_table(columns, [each | {"name": f"{each['field']}={each['value']}"} for each in figures["slices"]])


def _tell_served(summary: dict[str, Any], settings: Settings) -> None:
    if not (delay := summary["delay"]) or not summary["served_out_of"]:
        return
    events, chosen = (
        counted(summary["served_events"], "event"),
        "" if settings.evaluation.delay else " (--delay sets that)",
    )
    is_replay = delay["events"] or delay["seconds"]
    if summary["served_events"]:
        sample = "a sample of " if summary["served_is_sample"] else ""
        log.info("served figures are of %s%s, scored %s%s", sample, events, delay["text"], chosen if is_replay else "")
    elif is_replay:
        log.info("there are no served figures, as no event could be scored %s%s", delay["text"], chosen)
    if delay["seconds"] and not summary["served_is_sample"] and summary["served_events"] < summary["served_out_of"] / 2:
        log.warning("the events span too little time for that delay, or are out of time order: give --delay in events")


def _print_models(results: list[dict[str, Any]]) -> None:
    columns = {
        "name": "model",
        "served_logloss": "served loss",
        "served_auc": "AUC",
        "served_calibration": "calibration",
    }
    columns |= {"logloss": "progressive loss", "speed": "events/s", "size": "size", "evictions": "evictions"}
    _print_table(
        columns,
        [
            each
            | {
                "name": each["model"].upper(),
                "speed": round(each["events_per_second"]),
                "size": readable_size(each["bytes"]),
            }
            for each in results
        ],
    )


def _print_table(columns: dict[str, str], rows: list[dict[str, Any]]) -> None:
    def text(cell: Any) -> str:
        if isinstance(cell, str):
            return printable(cell)
        return "-" if cell is None or cell != cell else f"{cell:,}" if isinstance(cell, int) else f"{cell:.4f}"

    lines = [list(columns.values()), *([text(row.get(name)) for name in columns] for row in rows)]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    for cells in lines:
        print(
            "  ".join(
                f"{cell:{'<' if name == 'name' else '>'}{width}}"
                for name, cell, width in zip(columns, cells, widths, strict=True)
            )
        )
    print()


def _without_prefix(prefix: str, summary: dict[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(prefix): value for name, value in summary.items() if name.startswith(prefix)}


def _listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)


def _describe_join(join: dict[str, Any], is_lost: bool) -> None:
    clicks = {name.removesuffix("_clicks"): count for name, count in join.items() if name.endswith("_clicks")}
    log.info("clicks: %s", _listed(clicks) or "none")
    if join["paused"]:
        log.warning("learning is paused: %s", join["paused"])
    pending = counted(join["pending"], "impression")
    if join["pending"] and is_lost:
        log.warning("did not learn %s from a pipe, as more clicks may come: send again, or pass --complete", pending)
    elif join["pending"]:
        log.info("left %s pending, as more clicks may come; --complete says that none will", pending)
