"""The commands. Each imports what runs it only when it is called, so that `--help` is quick."""

import click

from streamfm.cli.flags import Command
from streamfm.settings import SETTINGS, JoinSettings, Settings, names_in

# Click does not rewrap a paragraph that starts with \b.
_FIRST_STEPS = """\b
First steps, where the store `model` is a folder of the model's snapshots:
  streamfm demo
  streamfm train clicks.csv --label click --store model
  streamfm score model new.csv
  streamfm serve model

`streamfm COMMAND --help` lists a command's flags."""

_FILES = ("format", "separator", "header", "encoding")
_READING = (*_FILES, "decimal", "kafka", "schema_registry")
_TRAINING = [name for name, setting in SETTINGS.items() if setting.flag and name not in ("port", "workers")]
_EVALUATING = [*_READING, "weight", "time", "where", "negatives_kept_upstream", "skip", "keep_going"]
_EVALUATING += [name for name in names_in(JoinSettings) if SETTINGS[name].flag]

_store = click.argument("store")
_sources = click.argument("sources", nargs=-1, metavar="SOURCE...")


@click.group(epilog=_FIRST_STEPS, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
def app() -> None:
    """Learn click probabilities from a stream or a log, one event at a time, and serve them."""


@app.command(cls=Command, common=["port"])
@click.option(
    "--seconds",
    default=90.0,
    metavar="N",
    help="How long to run; under 30, with no incidents. Default: 90; 0 is for ever.",
)
def demo(settings: Settings, seconds: float) -> None:
    """Watch it learn simulated traffic. Needs nothing else."""
    from streamfm.cli.demo import run_demo

    run_demo(settings.http, seconds)


@app.command(cls=Command, common=["label", "ignore", "where", "explode", "model"], others=_READING)
@_sources
def init(settings: Settings) -> None:
    """Sample your events and print a commented streamfm.toml.

    A SOURCE is a file, a glob, - or a Kafka topic. Without --label, the likeliest field is taken.
    """
    from streamfm.cli.init import run_init

    run_init(settings)


@app.command(cls=Command, common=["label", "store", "model", "memory", "ignore", "report"], others=_TRAINING)
@_sources
@click.option("--json", is_flag=True, help="End with a JSON summary on standard output.")
def train(settings: Settings, json: bool) -> None:
    """Learn from files, standard input or Kafka.

    A SOURCE is a file, a glob, - for standard input, or kafka://host:9092/topic.
    """
    from streamfm.cli.train import run_training

    run_training(settings, json)


@app.command(cls=Command, common=["label", "group_by", "baseline", "slices", "report"], others=_EVALUATING)
@_store
@click.argument("sources", nargs=-1, metavar="SOURCE...", required=True)
@click.option("--snapshot", metavar="N", help="Its name or number. Default: the newest that is published.")
@click.option("--json", is_flag=True, help="Print JSON.")
def evaluate(settings: Settings, snapshot: str | None, json: bool) -> None:
    """Judge a snapshot on labelled events, without learning.

    STORE is a folder or s3://bucket/prefix, and a SOURCE is a file, a glob, - or a Kafka topic. The label, the filters
    and the join's settings are those that the store was trained with, unless they are given.
    """
    from streamfm.cli.evaluate import run_evaluation

    run_evaluation(settings, snapshot, json)


@app.command(cls=Command, others=[*_READING, "start", "until_end"])
@_store
@click.argument("sources", nargs=-1, metavar="SOURCE...", required=True)
def score(settings: Settings) -> None:
    """Print each event's probability, one to a line.

    STORE is a folder or s3://bucket/prefix, and a SOURCE is a file, a glob, - or a Kafka topic. The lines are in the
    events' order. An event that cannot be read gets an empty one.
    """
    from streamfm.cli.score import run_scoring

    run_scoring(settings)


@app.command(cls=Command, common=["port", "workers", "host", "no_token"])
@click.argument("store", required=False)
def serve(settings: Settings) -> None:
    """Score over HTTP, always from a store's newest snapshot.

    STORE is a folder or s3://bucket/prefix. By default it is the setting `store`.
    """
    from streamfm.cli.serve import run_server

    run_server(settings.store.location, settings.http)


@app.command(cls=Command, others=[*_FILES, "kafka"])
@click.argument("file")
@click.argument("topic", metavar="kafka://HOST:PORT/TOPIC")
@click.option("--partitions", type=click.IntRange(1), metavar="N", help="For a topic that must be created.")
@click.option("--rate", type=click.FloatRange(0.001), metavar="N", help="Events a second. Default: at once.")
@click.option("--events", type=click.IntRange(0), metavar="N", help="Stop after this many.")
@click.option(
    "--clicks", multiple=True, metavar="URL", help="Send simulated clicks here, and impressions to the first."
)
def replay(
    settings: Settings, file: str, topic: str, partitions: int | None, rate: float | None, events: int | None
) -> None:
    """Send a log, or simulated traffic, to a topic as JSON.

    FILE is a file, a glob, -, or `simulated` for made-up traffic.
    """
    from streamfm.cli.replay import run_replay

    run_replay(settings, file, topic, partitions, rate, events)


@app.group()
def snapshots() -> None:
    """Look at and steer a store's snapshots.

    STORE is a folder or s3://bucket/prefix. A SNAPSHOT is a name, or just its number.
    """


@snapshots.command("list")
@_store
@click.option("--json", is_flag=True, help="Print JSON.")
def list_snapshots(store: str, json: bool) -> None:
    """Show each snapshot, and why it is held if it is."""
    from streamfm.cli.snapshots import run_list

    run_list(store, json)


@snapshots.command()
@_store
@click.argument("snapshot", required=False)
def verify(store: str, snapshot: str | None) -> None:
    """Check every file of one snapshot, or of all, against its checksum."""
    from streamfm.cli.snapshots import run_verify

    run_verify(store, snapshot)


@snapshots.command()
@_store
@click.argument("snapshot")
def pin(store: str, snapshot: str) -> None:
    """Keep a snapshot from being deleted."""
    from streamfm.cli.snapshots import run_pin

    run_pin(store, snapshot, True)


@snapshots.command()
@_store
@click.argument("snapshot")
def unpin(store: str, snapshot: str) -> None:
    """Let retention delete a snapshot again."""
    from streamfm.cli.snapshots import run_pin

    run_pin(store, snapshot, False)


@snapshots.command()
@_store
@click.argument("snapshot", required=False)
def accept(store: str, snapshot: str | None) -> None:
    """Publish a held snapshot, by default the newest, and end the hold."""
    from streamfm.cli.snapshots import run_accept

    run_accept(store, snapshot)


@snapshots.command(cls=Command, common=["skip", "time", "accept_gap"], others=["encoding", "kafka"])
@_store
@click.argument("snapshot", required=False)
@click.option("--forget-skips", is_flag=True, help="Drop the ranges of earlier rewinds.")
@click.option(
    "--source", "sources", multiple=True, metavar="SOURCE", help="Where the events are now, if they have moved."
)
def rewind(settings: Settings, snapshot: str | None, forget_skips: bool) -> None:
    """Go back to a checkpoint, by default the newest that is published. The next `train` replays from there."""
    from streamfm.cli.snapshots import run_rewind

    run_rewind(settings, snapshot, forget_skips)
