"""`streamfm evaluate`"""

import json
import logging
from contextlib import closing

from streamfm.cli.console import stop_on_signal
from streamfm.cli.outcome import print_evaluation, tell_gaps, tell_unused
from streamfm.errors import StreamfmError
from streamfm.pipeline import train
from streamfm.pipeline.frozen import FrozenRun
from streamfm.pipeline.resolving import open_sources, with_implied_join
from streamfm.settings import Settings

log = logging.getLogger(__name__)


def run_evaluation(given: Settings, snapshot: str | None, as_json: bool) -> None:
    given, report = with_implied_join(given), given.monitoring.report
    if report:
        from streamfm.dashboard.report import check_report_path, write_report

        check_report_path(report)
    open_sources(given)  # a mistyped name is reported before the model is loaded
    with stop_on_signal() as stop, closing(FrozenRun.of_snapshot(given, snapshot)) as run:
        train(run, sources := run.open_sources(), stop)
    if stop.is_set():
        raise StreamfmError("stopped before the end of the input")
    results = run.results()
    tell_unused(results, from_pipe=sources.is_pipe)
    tell_gaps(figures := results | {"events": results["evaluated"]}, given.evaluation)
    if report:
        write_report(run, report)
    if as_json:
        print(json.dumps(results))
    else:
        print_evaluation(f"Snapshot {results['snapshot']}", figures, run.model_name)
