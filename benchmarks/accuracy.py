"""One-pass progressive log loss with the default settings, against each of the project's accuracy targets."""

import argparse
import math
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import get_args

import numpy as np

from benchmarks.accuracy_peers import VowpalWabbit, hashed_rows, plainly_hashed
from benchmarks.accuracy_streams import CROWDED, GRID, RARE_CLICKS, REAL_LOGS, Stream, real_log
from benchmarks.report import describe_machine, print_progress, print_table
from streamfm.features.batch import Batch
from streamfm.models.logistic import probabilities
from streamfm.models.model import Model, row_bytes
from streamfm.models.shape import ModelName, Rates, Shape
from streamfm.models.weights import Floats

Row = dict[str, str]

_MODELS: tuple[ModelName, ...] = get_args(ModelName)
# The lowest loss of Vowpal Wabbit and Fwumious Wabbit, with learning rates chosen for each log after the fact.
_BEST_PEER = {"kuairand": 0.5940, "criteo": 0.4761, "avazu": 0.4224, "bank": 0.2736}
_KUAIRAND_TARGET = 0.586
# What the rates for w, and for v or the pair weights, are multiplied by.
_LINEAR_GRID = ((1 / 9, 1), (1 / 3, 1), (3, 1), (9, 1))
_CROSS_GRID = ((1 / 3, 1 / 3), (1, 1 / 3), (1, 3), (3, 3))
_VW_RATES = (0.05, 0.15, 0.5)


def _shape(name: ModelName, stream: Stream) -> Shape:
    return Shape.of(name, stream.fields, 1 << 30, None, None)


def _logits(shape: Shape, batch: Batch, rows: int, linear: float = 1, cross: float = 1) -> Floats:
    rates = Rates.of(shape)
    rates = rates._replace(
        linear=rates.linear * linear,
        linear_newton=rates.linear_newton * linear,
        cross=tuple(rate * cross for rate in rates.cross),
    )
    return Model(shape, rows, learning=True).learn(batch, rates)


def _loss(name: ModelName, stream: Stream, linear: float = 1, cross: float = 1) -> float:
    return stream.loss(_logits(_shape(name, stream), stream.batch, stream.features, linear, cross))


def _marked(text: str, is_met: bool) -> str:
    return f"{text} {'met' if is_met else 'MISSED'}"


def _excess(loss: float, other: float, allowed: float = 0) -> str:
    return _marked(f"{loss / other - 1:+.2%}", loss <= other * (1 + allowed))


def real_logs(streams: Sequence[Stream], folder: Path) -> None:
    rows, ours = [], {}
    for stream in streams:
        losses = {name: _loss(name, stream) for name in _MODELS}
        ours[stream.name], best = losses["ffm"], _BEST_PEER[stream.name]
        peer = stream.loss(VowpalWabbit(stream, folder).progressive_logits(""))
        figures = {"VW LR": peer, "Best peer": best} | losses
        row = {"Log": stream.name} | {heading: f"{loss:.4f}" for heading, loss in figures.items()}
        rows.append(row | {"ffm over the best peer, at most 0.2%": _excess(losses["ffm"], best, 0.002)})
    print_table(rows)
    wins = sum(loss < _BEST_PEER[name] for name, loss in ours.items())
    print(_marked(f"Below the best peer on at least three logs: {wins},", wins >= 3))
    print(
        _marked(f"KuaiRand at most {_KUAIRAND_TARGET}: {ours['kuairand']:.5f},", ours["kuairand"] <= _KUAIRAND_TARGET)
    )
    print()


def _calibration(stream: Stream, logits: Floats) -> str:
    """Predicted over real clicks in the second half. Sampling error is two standard deviations of the real count."""
    assert stream.truth is not None
    half = slice(len(logits) // 2, None)
    truth, clicks = stream.truth[half], float(stream.batch.label[half].sum())
    error = 2 * math.sqrt((truth * (1 - truth)).sum()) / clicks
    miss = probabilities(logits[half]).sum() / clicks - 1
    return _marked(f"{miss:+.1%} (±{error:.1%})", abs(miss) <= max(0.02, error))


def simulated(stream: Stream) -> Iterator[Row]:
    assert stream.truth is not None
    print_progress(stream.name)
    constant = stream.loss(np.full(len(stream.truth), np.log(stream.truth.mean() / (1 - stream.truth.mean()))))
    lr = _loss("lr", stream)
    for name in _MODELS:
        logits = _logits(_shape(name, stream), stream.batch, stream.features)
        loss = stream.loss(logits)
        best = min(loss, *(_loss(name, stream, *each) for each in (_LINEAR_GRID if name == "lr" else _CROSS_GRID)))
        yield {
            "Stream": stream.name,
            "Model": name,
            "Loss": f"{loss:.5f}",
            "Over a constant, at most 1%": _excess(loss, constant, 0.01),
            "Over the grid's best, at most 1%": _excess(loss, best, 0.01),
            "Over lr, at most 0.3%": _excess(loss, lr, 0.003) if _shape(name, stream).k else f"{loss / lr - 1:+.2%}",
            "Calibration": _calibration(stream, logits),
        }


def rare_clicks(stream: Stream, folder: Path) -> Row:
    peer = VowpalWabbit(stream, folder)
    tuned = min(stream.loss(peer.progressive_logits(f"--interactions ff -l {rate}")) for rate in _VW_RATES)
    losses = {name: _loss(name, stream) for name in _MODELS}
    row = {"Stream": stream.name, "VW, all pairs, tuned": f"{tuned:.5f}"}
    row |= {name: f"{loss:.5f}" for name, loss in losses.items()}
    return row | {"ffm over VW": _excess(losses["ffm"], tuned)}


def small_table(stream: Stream) -> Row:
    rows = stream.features // 10
    row = {"Stream": stream.name, "Rows": f"{rows:,}"}
    for name in _MODELS:
        if name != "poly2":  # its pairs are always hashed
            shape = _shape(name, stream)
            slots = hashed_rows(shape, rows * row_bytes(shape))
            hashed = stream.loss(_logits(shape, plainly_hashed(stream.batch, slots), 2 * slots))
            row[name] = _excess(stream.loss(_logits(shape, stream.batch, rows)), hashed)
    return row


def main() -> None:
    parts = ("real", "grid", "rare", "table")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    parser.add_argument("--seed", type=int, default=0, help="of the first simulated stream")
    options = parser.parse_args()

    logs = []
    if not (datasets := os.environ.get("STREAMFM_DATASETS")):
        print_progress("Skipping the real logs, as STREAMFM_DATASETS is unset.")
    elif {"real", "table"} & set(options.only):
        logs = [real_log(Path(datasets, name)) for name in REAL_LOGS]
    print(f"{describe_machine()}.\n")
    with tempfile.TemporaryDirectory() as folder:
        if logs and "real" in options.only:
            print("Real logs\n")
            real_logs(logs, Path(folder))
        if "grid" in options.only:
            print("Simulated streams\n")
            print_table([row for seed, each in enumerate(GRID, options.seed) for row in simulated(each.stream(seed))])
        if "rare" in options.only:
            print("Rare clicks\n")
            streams = (each.stream(seed) for seed, each in enumerate(RARE_CLICKS, options.seed))
            print_table([rare_clicks(stream, Path(folder)) for stream in streams])
        if "table" in options.only:
            print("Rows for a tenth of the features: our loss over that of plain hashing into the same memory\n")
            crowded = [each.stream(seed) for seed, each in enumerate(CROWDED, options.seed)]
            print_table([small_table(stream) for stream in (*crowded, *logs)])


if __name__ == "__main__":
    main()
