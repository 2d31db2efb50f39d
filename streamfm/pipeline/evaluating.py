"""Sets up a run's evaluation from its settings: the delay, the sampler, and the models to compare with."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from streamfm.errors import StreamfmError
from streamfm.evaluation.contenders import Contender
from streamfm.evaluation.figures import FIGURES
from streamfm.evaluation.live import Live
from streamfm.evaluation.replay import Replay
from streamfm.evaluation.sampler import Sampler
from streamfm.features.inference import choose_schema
from streamfm.features.inference.implied import with_implied_settings
from streamfm.features.inference.sample import Sample
from streamfm.features.schema import Schema
from streamfm.learning.trainer import Trainer
from streamfm.models.model import check_budget
from streamfm.models.terms import MODELS
from streamfm.pipeline.engines import check_engine, new_trainer
from streamfm.publishing.publisher import Publisher
from streamfm.settings import EventSettings, Interval, JoinSettings, ModelSettings, Settings, names_in, read_config
from streamfm.sources.opening import Sources, is_kafka

log = logging.getLogger(__name__)

# Of the models that are compared, its table has the fewest rows, and so limits an event's size.
_MAIN_MODEL = "ffm"
_DEFAULT_DELAY = Interval(records=1000)
_FIELD_CHOICES = {"fields", "ignore", "category", "number", "value"}


def for_comparison(given: Settings) -> Settings:
    """The settings of the run itself under `--compare`."""
    if not given.evaluation.compare:
        return given
    if given.store.target or given.store.carry_from or given.monitoring.report:
        raise StreamfmError("--compare only evaluates: it takes no --store, --from or --report")
    return given.replacing(model=_MAIN_MODEL, monitor=False)


def without_baseline(settings: Settings) -> Settings:
    """For choosing the fields."""
    baseline = settings.evaluation.baseline
    return settings.replacing(ignore=(*settings.events.ignore, baseline)) if baseline else settings


def check_baseline(settings: Settings, schema: Schema) -> None:
    baseline = settings.evaluation.baseline
    if any(baseline in (field.name, field.path) for field in schema.fields):
        raise StreamfmError(
            f"the baseline {baseline!r} is one of the model's fields: leave it out, in a new store if need be"
        )


def contenders_of(settings: Settings, trainer: Trainer, sample: Sample) -> list[Contender]:
    names = [name for name in MODELS if name != _MAIN_MODEL and settings.evaluation.compare]
    trainers = {name.upper(): new_trainer(settings.replacing(model=name), trainer.schema) for name in names}
    budget = (1 + len(names)) * settings.model.memory
    check_baseline(settings, trainer.schema)
    for path in settings.evaluation.versus if sample.events else ():
        own, has_own_fields = _versus_settings(settings, path)
        own = without_baseline(with_implied_settings(own, sample.chunks)) if has_own_fields else own
        try:
            schema = (
                choose_schema(own.events, own.join, sample, True, from_source=True)
                if has_own_fields
                else trainer.schema
            )
            check_baseline(settings, schema)
            trainers[path], budget = new_trainer(own, schema), budget + own.model.memory
        except StreamfmError as error:
            raise StreamfmError(f"{path}: {error}") from None
        if has_own_fields:
            log.info("%s learns from %s", path, schema.describe())
            if more := sorted({field.name for field in schema.fields} - {each.name for each in trainer.schema.fields}):
                log.warning("%s also learns from %s, which this run's model leaves out", path, ", ".join(more))
        if trainer.learned:
            log.warning("%s starts from nothing, while the store's model has learned before", path)
    check_budget(budget)
    return [Contender(name, each, trainer.schema) for name, each in trainers.items()]


def _versus_settings(settings: Settings, path: str) -> tuple[Settings, bool]:
    """The run's, with the config's fields and model. Also whether it chooses fields of its own."""
    config = read_config(Path(path))
    try:
        other = Settings.of(config)
        check_engine(other.model)
    except StreamfmError as error:
        raise StreamfmError(f"{path}: {error}") from None
    for name in sorted(other.given & names_in(EventSettings, JoinSettings) - _FIELD_CHOICES - {"clicks"}):
        if other[name] != settings[name]:
            raise StreamfmError(f"{path} has another {name}, but a comparison needs the same events and labels")
    # What is sized for one model, or named in one list of fields, would not suit another.
    unset = {"k", "pair_bits"} if other.model.name != settings.model.name and "model" in other.given else set()
    unset |= _FIELD_CHOICES if "fields" in other.given else set()
    chosen = other.given & (names_in(ModelSettings) | _FIELD_CHOICES)
    own = settings.replacing(monitor=False, **{name: other[name] for name in chosen | unset})
    return own, bool(chosen & _FIELD_CHOICES)


def sampler_of(
    settings: Settings,
    trainer: Trainer,
    contenders: Sequence[Contender],
    publisher: Publisher | None,
    sources: Sources,
    is_shown: bool,
) -> Sampler:
    asked, every = settings.evaluation, settings.store.publish_every or settings.store.checkpoint_every
    from_kafka, has_time = (
        any(map(is_kafka, settings.sources.names)),
        bool(settings.events.time or settings.join.clicks),
    )
    if asked.delay and asked.delay.seconds and not (has_time or from_kafka):
        raise StreamfmError(
            "a --delay in time needs each event's time: name its field with --time, or give a count of events"
        )
    # A pipe may be either. One that someone watches on the dashboard is taken to be live.
    if not sources.is_finite and (from_kafka or (is_shown and not asked.delay and not settings.monitoring.report)):
        if asked.delay:
            raise StreamfmError("--delay is for a replay, as a live model has its real age: add --until-end")
        return Live(trainer, contenders, publisher, every, settings.join.wait, sources)
    if has_time and (settings.join.clicks or every.seconds):
        implied = Interval(seconds=settings.join.wait + (every.seconds or 0))
    else:
        implied = every if every.records else _DEFAULT_DELAY
    scores_all = bool(asked.delay or contenders or asked.group_by or asked.baseline)
    # A pause would cut the torch engine's mini-batches, and so change what it learns.
    return Replay(trainer, contenders, asked.delay or implied, sources, scores_all, settings.model.engine == "kernels")


def compared_models(
    main: Trainer, summary: dict[str, Any], contenders: Sequence[Contender]
) -> Iterator[dict[str, Any]]:
    """For `--compare`. The speed is of learning alone, and the size is of what a scorer loads."""
    served = {each["name"]: each for each in summary["comparisons"]}
    for trainer, own in [*((each.trainer, each) for each in contenders), (main, None)]:
        if trainer.seconds:
            progressive = {name: getattr(own.quality, name) if own else summary[name] for name in FIGURES}
            figures = {
                f"served_{name}": served.get(own.name, {}).get(name) if own else summary[f"served_{name}"]
                for name in FIGURES
            }
            cost = {"bytes": trainer.model.served_bytes, "evictions": trainer.model.table.evictions}
            yield {
                "model": own.name.lower() if own else _MAIN_MODEL,
                **figures,
                **progressive,
                "events_per_second": trainer.learned / trainer.seconds,
                **cost,
            }
