"""The manifests against a real API server, and their containers as processes."""

import json
import os
import re
import secrets
import signal
import ssl
import subprocess
import time
import tomllib
import uuid
from contextlib import ExitStack

import httpx
import pytest
import yaml
from torch.distributed.run import get_args_parser

from streamfm.settings import Settings
from streamfm.simulation import Traffic
from streamfm.simulation.funnel import Funnel
from streamfm.sources.kafka import send
from tests.broker.server import HOST, free_addresses
from tests.deploy.manifests import image_stages, kustomized, on_this_machine, substituted, without_settings
from tests.deploy.tools import DEPLOY, call, started, tool, wait_until_ok

KUBERNETES = DEPLOY / "kubernetes"
MIB = 1 << 20


def separate_manifests():
    """Each folder with a kustomization, and each file that no kustomization names."""
    named = set()
    for path in DEPLOY.rglob("kustomization.yaml"):
        yield path.parent
        named |= {path, *((path.parent / name).resolve() for name in re.findall(r"[\w./-]+\.ya?ml", path.read_text()))}
    yield from sorted(set(KUBERNETES.rglob("*.y*ml")) - named)


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    folder, token = tmp_path_factory.mktemp("cluster"), secrets.token_hex()
    clients, peers, api = free_addresses(3)
    etcd = (
        f"--data-dir=etcd --listen-client-urls=http://{clients} --advertise-client-urls=http://{clients} "
        f"--listen-peer-urls=http://{peers} --initial-advertise-peer-urls=http://{peers} "
        f"--initial-cluster=default=http://{peers}"
    )
    server = (
        f"--etcd-servers=http://{clients} --bind-address={HOST} --advertise-address={HOST} "
        f"--secure-port={api.split(':')[1]} --endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24 "
        "--tls-cert-file=certificate.pem --tls-private-key-file=key.pem --token-auth-file=tokens.csv "
        "--service-account-key-file=key.pem --service-account-signing-key-file=key.pem --service-account-issuer=test"
    )
    certificate = f"req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out certificate.pem -subj /CN={HOST}"
    call("openssl", *certificate.split(), "-addext", f"subjectAltName=IP:{HOST}", cwd=folder)
    (folder / "tokens.csv").write_text(f"{token},test,test,system:masters\n")
    access = (
        f"--kubeconfig={os.devnull} --cache-dir=cache --server=https://{api} --token={token} "
        "--certificate-authority=certificate.pem --warnings-as-errors"
    )

    def run(*arguments, stdin=None):
        command = [tool("kubectl"), *access.split(), *map(str, arguments)]
        return subprocess.run(command, input=stdin, cwd=folder, capture_output=True, text=True)

    with (
        started([tool("etcd"), *etcd.split()], cwd=folder),
        started([tool("kube-apiserver"), *server.split()], cwd=folder) as running,
    ):
        trust = ssl.create_default_context(cafile=folder / "certificate.pem")
        wait_until_ok(running, f"https://{api}/readyz", verify=trust, headers={"Authorization": f"Bearer {token}"})
        # For real, since a dry run needs it, and so that its security standard is applied.
        assert run("apply", "-f", KUBERNETES / "namespace.yaml").returncode == 0
        yield run


@pytest.fixture(scope="module")
def objects():
    return {(each["kind"], each["metadata"]["name"]): each for each in kustomized(KUBERNETES)}


@pytest.fixture(scope="module")
def config_map(objects):
    return next(each["data"] for (kind, _), each in objects.items() if kind == "ConfigMap")


def pod_of(objects, name):
    return objects["Deployment", f"streamfm-{name}"]["spec"]["template"]["spec"]


@pytest.mark.parametrize("path", list(separate_manifests()), ids=lambda path: str(path.relative_to(DEPLOY)))
def test_the_api_server_accepts(kubectl, path):
    done = kubectl("apply", "--dry-run=server", "-k" if path.is_dir() else "-f", path)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(("right", "wrong"), [("readinessProbe", "readyProbe"), ("runAsNonRoot: true", "runAsUser: 0")])
def test_the_api_server_would_notice_a_mistake(kubectl, objects, right, wrong):
    manifest = yaml.safe_dump(objects["Deployment", "streamfm-scorer"]).replace(right, wrong)
    done = kubectl("apply", "--dry-run=server", "-f", "-", stdin=manifest)
    assert done.returncode != 0
    assert wrong.partition(":")[0] in done.stderr


def test_there_is_one_learner_and_no_secret(objects):
    learner = objects["Deployment", "streamfm-learner"]["spec"]
    assert (learner["replicas"], learner["strategy"]) == (1, {"type": "Recreate"})
    assert "Secret" not in {kind for kind, _ in objects}


def test_prometheus_is_pointed_at_services_that_exist(objects):
    targets = re.findall(r"([\w-]+)\.(\w+)\.svc.*?(\d+)", (DEPLOY / "prometheus/kubernetes.yml").read_text())
    assert len(targets) == 2
    for name, namespace, port in targets:
        service = objects["Service", name]
        assert (service["metadata"]["namespace"], service["spec"]["ports"][0]["port"]) == (namespace, int(port))


@pytest.mark.parametrize(("name", "models", "rest"), [("learner", 1, 400 * MIB), ("scorer", 2, 300 * MIB)])
def test_pods_have_the_room_that_the_docs_promise(objects, config_map, name, models, rest):
    pod, settings = pod_of(objects, name), Settings.of(tomllib.loads(config_map["streamfm.toml"]))
    (container,) = pod["containers"]
    limit = int(container["resources"]["limits"]["memory"].removesuffix("Mi")) * MIB
    assert limit > (models * settings.model.memory + rest) * (settings.http.workers if name == "scorer" else 1)
    assert {"/var/cache/streamfm", "/tmp"} <= {mount["mountPath"] for mount in container["volumeMounts"]}
    assert pod["enableServiceLinks"] is False


def test_the_containers_learn_score_and_pass_their_probes(objects, config_map, broker, tmp_path):
    topics = {name: broker.url(f"{name}-{uuid.uuid4().hex}") for name in ("impressions", "clicks")}
    # Old enough that the windows have closed.
    funnel = Funnel(Traffic(), start=time.time() - 3600, per_second=5, longest_delay=10)
    for topic, lines in zip(topics.values(), funnel.take(10_000)[:2], strict=True):
        send(topic, {}, lines.splitlines(), partitions=1)
    ports, token = {port: free_addresses(1)[0].split(":")[1] for port in ("8400", "8401")}, secrets.token_hex()
    substitutes = {
        **{f"kafka://kafka.kafka.svc:9092/{name}": topic for name, topic in topics.items()},
        **{"0.0.0.0": HOST, "/etc/streamfm": tmp_path, config_map["store"]: tmp_path / "store"},
        **ports,
        'checkpoint_every = "1m"': 'checkpoint_every = "1s"',
    }
    files = {name: substituted(text, substitutes) for name, text in config_map.items()}
    (tmp_path / "streamfm.toml").write_text(files["streamfm.toml"])
    containers = {name: pod_of(objects, name)["containers"][0] for name in ("learner", "scorer")}

    def start(container):
        references = {variable["name"]: variable["valueFrom"] for variable in container["env"]}
        environment = {
            name: token if "secretKeyRef" in source else files[source["configMapKeyRef"]["key"]]
            for name, source in references.items()
        }
        expansions = substitutes | {f"$({name})": value for name, value in environment.items()}
        command = json.loads(image_stages()[-1]["ENTRYPOINT"][0]) + container["args"]
        command = on_this_machine([substituted(word, expansions) for word in command])
        return running.enter_context(started(command, env=without_settings() | environment))

    with ExitStack() as running:
        processes, bearer = (
            {name: start(each) for name, each in containers.items()},
            {"Authorization": f"Bearer {token}"},
        )
        for name, container in containers.items():
            url = f"http://{HOST}:{ports[str(container['ports'][0]['containerPort'])]}"
            for probe in "startupProbe", "livenessProbe", "readinessProbe":
                wait_until_ok(processes[name], url + container[probe]["httpGet"]["path"])
            assert [httpx.get(f"{url}/metrics", headers=each).status_code for each in ({}, bearer)] == [401, 200]
        assert 0 < httpx.post(f"{url}/v1/score", json={"events": [{}]}, headers=bearer).json()["scores"][0] < 1
        for each in processes.values():
            each.process.send_signal(signal.SIGTERM)
        assert [each.process.wait(60) for each in processes.values()] == [0, 0]


def test_the_workers_variant_replaces_the_learner_with_as_many_pods_as_torchrun_expects():
    objects = {(each["kind"], each["metadata"]["name"]): each for each in kustomized(DEPLOY / "kubernetes-workers")}
    assert ("Deployment", "streamfm-learner") not in objects
    workers = objects["StatefulSet", "streamfm-workers"]["spec"]
    (container,) = workers["template"]["spec"]["containers"]
    launcher, *options = container["command"]
    given = get_args_parser().parse_args([word.replace("$(INDEX)", "3") for word in options + container["args"]])
    assert (launcher, given.nnodes, given.node_rank) == ("torchrun", str(workers["replicas"]), 3)
    assert (given.module, given.training_script, given.training_script_args[0]) == (True, "streamfm", "train")
    assert given.master_addr == f"streamfm-workers-0.{workers['serviceName']}"
    assert objects["Service", workers["serviceName"]]["spec"]["clusterIP"] == "None"
    assert objects["Service", "streamfm-learner"]["spec"]["selector"]["apps.kubernetes.io/pod-index"] == "0"
