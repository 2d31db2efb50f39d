"""Makes a trainer with the engine that the settings name, and loads its kernels."""

from streamfm.errors import StreamfmError, require_torch
from streamfm.features.featurizer import Featurizer
from streamfm.features.schema import Field, Schema
from streamfm.features.stream import Featurized
from streamfm.joining.join import load_join_kernels
from streamfm.learning.trainer import Trainer, shape_of
from streamfm.models.model import Model, rows_within
from streamfm.monitoring.monitor import Monitor
from streamfm.monitoring.recorder import Levels
from streamfm.publishing.gate import Gate
from streamfm.settings import ModelSettings, Settings
from streamfm.sources.chunk import Chunk
from streamfm.sources.objects import chunks_of


def check_engine(settings: ModelSettings) -> None:
    if settings.engine == "torch":
        require_torch("--engine torch")
        from streamfm.torch.engine.device import device_named

        device_named(settings.device)
    elif settings.device != "cpu":
        raise StreamfmError(f"--device {settings.device} needs --engine torch")


def new_trainer(settings: Settings, schema: Schema, learned: int = 0) -> Trainer:
    chosen, shadowed = settings.model, settings.monitoring.monitor
    shape = shape_of(chosen, schema)
    capacity = rows_within(shape, chosen.memory)
    if chosen.engine == "torch":
        from streamfm.torch.engine.model import TorchModel

        model: Model = TorchModel(
            shape,
            capacity,
            seed=chosen.seed,
            shadowed=shadowed,
            device=chosen.device,
            batch_size=chosen.batch_size,
            learned=learned,
        )
    else:
        model = Model(shape, capacity, learning=True, seed=chosen.seed, shadowed=shadowed)
    return Trainer(schema, model, chosen, settings.events)


def load_kernels(model: str, joining: bool = False, is_shown: bool = False, example: Chunk | None = None) -> None:
    """Compile the kernels, or load them from the cache, before events wait on them."""
    settings, schema = Settings.of({"model": model, "memory": "4KiB"}), Schema((Field("x", "x", "category"),), "label")
    trainer, monitor = new_trainer(settings, schema), Monitor(settings.monitoring, None, is_shown)
    monitor.start(trainer, settings.events, {}, Levels())
    chunk = example or next(chunks_of({"label": 1}, 1))
    monitor.observe(step := trainer.learn(Featurized(chunk, Featurizer(schema)(chunk))))
    monitor.add_point(Levels())
    trainer.model.score(step.batch)
    if trainer.model.shadow:
        trainer.model.shadow.score(trainer.model.table, step.batch)
    Gate().observe(step.weighted, step.scores, step.learned)
    if joining:
        load_join_kernels()
