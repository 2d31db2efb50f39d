"""What `streamfm train` says when it ends."""

import logging
from typing import Any

from streamfm.errors import StreamfmError
from streamfm.models.memory import readable_size
from streamfm.monitoring.progress import describe
from streamfm.settings import Settings
from streamfm.wording import counted

log = logging.getLogger(__name__)


def tell_outcome(summary: dict[str, Any], settings: Settings, from_pipe: bool) -> None:
    log.info("%s%s", "stopped: " if summary["stopped"] else "", describe(summary))
    if summary["learned"] >= 1000 and (summary["auc"] or 0) > 0.995:
        log.warning("the model is nearly always right: a field may give the label away")
    if summary["rejected"]:
        log.warning("rejected: %s", _listed(summary["rejected_by_reason"]))
    if summary["left_out"]:
        log.info("left out: %s", _listed(summary["left_out_by_reason"]))
    if summary["events"] and summary["events"] == summary["left_out_by_reason"].get("filtered"):
        raise StreamfmError("no record meets --where" if settings.events.where else "no record has a list to explode")
    if summary["join"]:
        _describe_join(summary["join"], is_lost=from_pipe)
    if settings.store.target is None:
        log.info("this only evaluated the model and kept nothing; --store DIR keeps it")
    elif summary["held"]:
        log.warning("scorers do not get snapshot %s: %s", summary["snapshot"], summary["held"])
    elif summary["snapshot"]:
        log.info("snapshot %s is in %s", summary["snapshot"], settings.store.target)
    if "models" in summary:
        _print_comparison(summary["models"])


def _print_comparison(results: list[dict[str, Any]]) -> None:
    print(f"{'model':5} {'log loss':>9} {'AUC':>7} {'calibration':>12} {'events/s':>11} {'size':>10} {'evictions':>10}")
    for each in results:
        loss, auc, calibration = (
            f"{each[name]:.4f}" if each[name] else "-" for name in ("logloss", "auc", "calibration")
        )
        cost = f"{each['events_per_second']:>11,.0f} {readable_size(each['bytes']):>10} {each['evictions']:>10,}"
        print(f"{each['model'].upper():5} {loss:>9} {auc:>7} {calibration:>12} {cost}")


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
