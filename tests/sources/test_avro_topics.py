"""Values in the Confluent wire format, and the registry that has their schemas."""

import json
import logging
import shutil
import signal
import ssl
import subprocess
import threading

import pytest

from streamfm.errors import Reason, StreamfmError
from streamfm.settings import Settings
from streamfm.sources.avro import topics
from streamfm.sources.avro.registry import Registry
from streamfm.sources.avro.topics import TopicDecoder
from streamfm.sources.avro.wire import flag_framed
from streamfm.sources.opening import open_source
from streamfm.sources.stream import IDLE, chunks_in
from tests.commands import run, running, train
from tests.sources.avro_support import encoded, header, mock_registry, record_of, topic_chunk
from tests.sources.kafka.support import produce

OLD = record_of(click="int", site="string", price="int", gone="string")
NEW = record_of(click="long", site=["null", "string"], price="double", added="string")
NEW["fields"][3] |= {"default": None, "aliases": ["gone"]}  # Java allows a default of the wrong type
ONE = header(1) + encoded(OLD, {"click": 1, "site": "a", "price": 2, "gone": "g"})


@pytest.fixture
def registry():
    with mock_registry() as server:
        server.add(1, OLD)
        server.add(2, NEW)
        yield server


def evolving(count):
    """Events, and their values: two schemas and JSON by turns."""
    events, values = [], []
    new = record_of(**{field["name"]: field["type"] for field in NEW["fields"]})
    for n in range(count):
        event = {"click": int(n % 7 < 2), "site": f"s{n % 7}", "price": n % 5, "added" if n % 3 else "gone": "x"}
        events.append(event)
        schema_id, schema = (2, new) if n % 3 else (1, OLD)
        values.append(json.dumps(event).encode() if n % 3 == 2 else header(schema_id) + encoded(schema, event))
    return events, values


def outcomes(chunks):
    """Each record as a dict, or its flaw."""
    chunks = chunks_in(chunks)
    return [flaw or json.loads(chunk.raw.record(at)) for chunk in chunks for at, flaw in enumerate(chunk.flaws)]


def decode(url, values, *options):
    return outcomes(TopicDecoder(Registry(url, *options))(topic_chunk(values)))


def test_mixed_schemas_keep_their_order_places_and_positions(registry):
    events, values = evolving(5000)
    chunk = topic_chunk(values)
    chunk.flaws[4], events[4] = Reason.TOO_LARGE, Reason.TOO_LARGE
    parts = [part for part in TopicDecoder(Registry(registry.url))(chunk) if part]
    assert outcomes(parts) == events
    assert [place for part in parts for place in part.places] == list(range(10, 5010))
    for part in parts:
        assert (part.times == part.places).all()
        assert [part.position_after(count)["offset"] for count in (1, len(part))] == list(part.places[[0, -1]] + 1)
    assert registry.requests == ["/schemas/ids/1", "/schemas/ids/2"]


def test_an_empty_chunk_still_moves_the_position(registry):
    chunk = topic_chunk([])
    assert list(TopicDecoder(Registry(registry.url))(chunk)) == list(flag_framed(chunk)) == [chunk]


def test_garbage_is_rejected_and_kept_as_it_came(registry):
    registry.add(3, "message Event {}", schemaType="PROTOBUF")
    registry.add(4, record_of(a="Undefined"))
    invalid = [b"", b"\0\0", b"text", header(2**31), header(1), ONE[:-1], ONE + b"\0"]
    unknown = [header(schema_id) + b"\2" for schema_id in (3, 4, 99)]
    *_, chunk = TopicDecoder(Registry(registry.url))(topic_chunk([*invalid, *unknown, ONE]))
    assert chunk.flaws.tolist() == [Reason.INVALID_AVRO] * 7 + [Reason.UNKNOWN_SCHEMA] * 3 + [0]
    assert [chunk.raw.record(at) for at in range(10)] == invalid + unknown


def test_references_are_followed(registry):
    size, device = record_of("ads.Size", w="int"), record_of("ads.Device", size="Size")
    refer = [{"name": name, "subject": f"ads/{name}", "version": 1} for name in ("size", "device")]
    registry.entries["/subjects/ads%2Fsize/versions/1"] = {"schema": json.dumps(size)}
    registry.entries["/subjects/ads%2Fdevice/versions/1"] = {"schema": json.dumps(device), "references": refer[:1]}
    registry.add(5, record_of(device="ads.Device", slot="ads.Size"), references=refer[::-1])
    registry.add(6, record_of(a="Gone"), references=[{"name": "Gone", "subject": "gone", "version": 1}])
    event = {"device": {"size": {"w": 1}}, "slot": {"w": 2}}
    for count in (1, 200):
        values = [header(5) + b"\2\4"] * count + [header(6)]
        assert decode(registry.url, values) == [event] * count + [Reason.UNKNOWN_SCHEMA]


def test_an_unknown_id_is_remembered_only_briefly(registry, monkeypatch):
    monkeypatch.setattr(topics, "_MISS_SECONDS", 0.5)
    decoder, chunk = TopicDecoder(Registry(registry.url)), topic_chunk([header(9) + b"\2"] * 50)
    assert outcomes(decoder(chunk)) == [Reason.UNKNOWN_SCHEMA] * 50
    registry.add(9, record_of(n="int"))
    while outcomes(decoder(chunk)) != [{"n": 1}] * 50:
        pass
    assert len(registry.requests) == 2


def test_the_least_recently_used_schema_is_forgotten(registry, monkeypatch):
    monkeypatch.setattr(topics, "_MOST_SCHEMAS", 2)
    registry.add(3, OLD)
    decoder = TopicDecoder(Registry(registry.url))
    for schema_id in (1, 2, 1, 3, 1, 2):
        list(decoder(topic_chunk([header(schema_id)])))
    assert "".join(path[-1] for path in registry.requests) == "1232"


def test_an_outage_is_waited_out_and_told_once(registry, caplog):
    caplog.set_level(logging.INFO, "streamfm")
    registry.troubles = [503, "hang up", "cut", 429]
    *ticks, chunk = TopicDecoder(Registry(registry.url))(topic_chunk([ONE]))
    assert len(ticks) >= 10
    assert not chunk.flaws.any()
    assert [message.split(" is ")[1] for message in caplog.messages] == [
        "not available (HTTP 503); waiting for it",
        "back",
    ]


def test_a_silent_registry_does_not_block_the_reader(registry):
    registry.troubles = [answer := threading.Event()]
    stream = TopicDecoder(Registry(registry.url))(topic_chunk([ONE]))
    assert [next(stream), next(stream)] == [IDLE, IDLE]
    answer.set()
    assert outcomes(stream)[0]["site"] == "a"


def test_logins(registry):
    registry.login = "me:p@ss/é"
    assert decode(registry.url, [ONE], "me:p@ss/é")[0]["site"] == "a"
    assert decode(registry.url.replace("//", "//me:p%40ss%2Fé@") + "/", [ONE])[0]["site"] == "a"


@pytest.mark.parametrize(
    ("url", "login", "message"),
    [
        ("http://{}", "me:hunter2", "refused the login"),
        ("http://me:hunter2@{}", None, "refused the login"),
        ("http://{}", "hunter2", "should be user:password"),
        ("http://{}/hunter2", None, "does not answer like one .HTTP 404"),
        ("https://{}", "me:hunter2", "does not speak TLS"),
        ("http://me:12/hunter2@{}", None, "should be one URL"),
        ("me:hunter2@{}", None, "should be one URL"),
    ],
)
def test_a_wrong_setting_is_an_error_that_shows_no_secret(registry, caplog, url, login, message):
    with pytest.raises(StreamfmError, match=message) as error:
        decode(url.format(registry.url.removeprefix("http://")), [ONE], login)
    assert "hunter2" not in str(error.value) + caplog.text


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_a_private_certificate_authority(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "ca.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=registry -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with mock_registry(tls) as registry:
        registry.add(1, OLD)
        assert decode(registry.url, [ONE], None, certificate)[0]["site"] == "a"
        with pytest.raises(StreamfmError, match="is not trusted"):
            decode(registry.url, [ONE])
        with pytest.raises(StreamfmError, match="cannot read schema_registry_ca"):
            decode(registry.url, [ONE], None, key)


def test_without_a_registry_the_cause_is_named():
    (chunk,) = flag_framed(topic_chunk([ONE, b"{}", b"\0", b""]))
    assert chunk.flaws.tolist() == [Reason.UNKNOWN_SCHEMA, 0, 0, 0]
    with pytest.raises(StreamfmError, match="--schema-registry"):
        open_source(["kafka://127.0.0.1:9092/clicks"], Settings.of({"format": "avro"}).sources)


def test_a_topic_trains_resumes_and_scores_like_its_json_twin(broker, registry, store, tmp_path):
    (events, values), topic, twin = evolving(1500), broker.create_topic(), tmp_path / "twin.jsonl"
    twin.write_text("".join(json.dumps(event) + "\n" for event in events))
    registry.login = "me:hunter2"
    env = {"STREAMFM_SCHEMA_REGISTRY": registry.url.replace("//", "//me:hunter2@")}
    options = ["--label", "click", "--category", "site", "--model", "lr", "--memory", "64MiB"]
    from_topic = [broker.url(topic), "--store", store, *options]

    produce(broker, topic, values[:900])
    train(*from_topic, "--until-end", env=env)
    produce(broker, topic, values[900:])
    registry.troubles = [503] * 100
    with running("train", *from_topic, env=env) as learner:
        learner.wait_for("waiting for it")
        learner.stop(signal.SIGINT)
        assert "hunter2" not in learner.log
    registry.troubles = []
    ours, theirs = train(*from_topic, "--until-end", env=env), train(twin, *options)

    assert ours["events"] == ours["learned"] == 1500
    assert ours["logloss"] == pytest.approx(theirs["logloss"], rel=1e-9)
    assert run("score", store, broker.url(topic), "--until-end", env=env).stdout == run("score", store, twin).stdout
    assert not any(b"hunter2" in path.read_bytes() for path in store.rglob("*") if path.is_file())
