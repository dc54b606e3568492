"""Compose, Kustomize and the GitHub workflow, each read by its own tool."""

import json
import os
import re
import shutil

import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from haproxy import DEPLOY, REPLICA_FLAGS
from harness import SERVER, output, run, serve
from rpcs import Connection

pytestmark = pytest.mark.conda
# Programs, and their packages.
TOOLS = {
    "actionlint": "actionlint",
    "docker-compose": "docker-compose",
    "kubectl": "kubernetes-client",
}


@pytest.fixture(scope="module")
def tool():
    """Gives a program's path: the machine's own, or else conda-forge's."""
    prefix = DEPLOY.parent / "build" / "conda-deploy"
    search = f"{os.environ['PATH']}:{prefix}/bin"
    if not all(shutil.which(name, path=search) for name in TOOLS):
        assert shutil.which("micromamba"), f"install micromamba, or else {', '.join(TOOLS)}"
        output("micromamba", "create", "-y", "-p", prefix, "-c", "conda-forge", *TOOLS.values())
    return lambda name: shutil.which(name, path=search)


def assert_settings_work(settings, grace_seconds):
    """Each variable is one of the server's, and it can finish draining before it is killed."""
    described = output(*SERVER, "--help")
    assert all(f"Env:{name})" in described for name in settings)
    default_time = re.search(r"--drain-time SECONDS\W+(\d+)", described)[1]
    drain_time = float(settings.get("LANEWISE_DRAIN_TIME", default_time))
    assert float(settings["LANEWISE_DRAIN_DELAY"]) + drain_time < grace_seconds


def test_compose(tool):
    file = DEPLOY / "compose" / "compose.yaml"
    command = [tool("docker-compose"), "--file", file, "config", "--format=json"]
    assert "models.json" in run(*command, env={}).stderr
    services = json.loads(output(*command, env={"MODELS": str(DEPLOY)}))["services"]
    for service in services.values():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        mounted = [each["source"] for each in service["volumes"] if each["type"] == "bind"]
        assert all(map(os.path.exists, mounted))
    server = services["lanewise"]
    assert_settings_work(server["environment"], int(server["stop_grace_period"].removesuffix("s")))
    for flag, value in (each.split("=") for each in REPLICA_FLAGS):
        assert server["environment"]["LANEWISE" + flag[1:].upper().replace("-", "_")] == value


def test_compose_with_speech(tool):
    file = DEPLOY / "compose" / "speech.yaml"
    command = [tool("docker-compose"), "--file", file, "config", "--format=json"]
    settings = {"MODELS": str(DEPLOY), "VOICES": "a.onnx b.onnx"}
    services = json.loads(output(*command, env=settings))["services"]
    speech = services["speech"]
    assert {"lanewise", "proxy"} <= services.keys()
    assert speech["command"][:5] == ["serve", "a.onnx", "b.onnx", "--target", "proxy:50051"]
    assert [port["host_ip"] for port in speech["ports"]] == ["127.0.0.1"] * 2
    assert os.path.isfile(os.path.join(speech["build"]["context"], speech["build"]["dockerfile"]))
    assert speech["environment"] == {"LANEWISE_SPEECH_API_KEY": None}


@pytest.mark.parametrize(("overlay", "arch"), [("base", None), ("arm64", "arm64")])
def test_kubernetes(tool, manifest, overlay, arch):
    built = output(tool("kubectl"), "kustomize", DEPLOY / "kubernetes" / overlay)
    # This changes nothing, and is kubectl's way to turn YAML into JSON without a cluster.
    as_json = [tool("kubectl"), "label", "--local", "--filename=-", "--output=json", "none-"]
    objects = [json.loads(output(*as_json, input=each)) for each in built.split("\n---\n")]
    specs = {each["kind"]: each["spec"] for each in objects}
    template = specs["Deployment"]["template"]
    pod, labels = template["spec"], template["metadata"]["labels"]
    assert specs["Service"]["selector"] == labels
    assert specs["PodDisruptionBudget"]["selector"]["matchLabels"] == labels
    assert pod.get("nodeSelector", {}).get("kubernetes.io/arch") == arch
    (container,) = pod["containers"]
    settings = {each["name"]: each["value"] for each in container["env"]}
    assert_settings_work(settings, pod["terminationGracePeriodSeconds"])
    with serve(manifest) as server, Connection(server.address) as connection:
        check = health_pb2_grpc.HealthStub(connection.channel).Check
        for probe in ["startupProbe", "readinessProbe", "livenessProbe"]:
            request = health_pb2.HealthCheckRequest(service=container[probe]["grpc"]["service"])
            assert check(request).status == health_pb2.HealthCheckResponse.SERVING


def test_the_workflows(tool):
    workflows = list((DEPLOY.parent / ".github" / "workflows").iterdir())
    assert workflows
    output(tool("actionlint"), *workflows)
