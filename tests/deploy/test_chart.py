"""What the chart renders, against Kubernetes' own schemas."""

import copy
import functools
import json

import kubernetes_validate
import pytest
import yaml
from chart import CHART, helm, render

OLDEST, NEWEST = "1.30", "1.37"
CUSTOM_KINDS = {"PodMonitor", "InferencePool"}  # No package has their schemas.
SERVER_KINDS = {"Deployment", "Service", "PodDisruptionBudget"}
CLAIM = {"persistentVolumeClaim": {"claimName": "shared"}}
POOL = {"enabled": True, "endpointPicker": {"name": "picker"}}
POD_VALUES = {
    "gpus": 2,
    "resources": {"requests": {"memory": "8Gi"}},
    "args": ["--max-model-len", 1048576, "--default-chat-template-kwargs", '{"a": "b: #c"}'],
    "extraModels": ["a/b", {"model": "c/d", "served_model_name": ["e: #f"], "max_model_len": 1048576}],
    "cacheVolume": CLAIM,
    "secrets": {"hfToken": {"name": "hub"}, "apiKeys": {"name": "keys"}},
    "imagePullSecrets": [{"name": "registry"}],
    "env": [{"name": "HF_HUB_OFFLINE", "value": "1"}],
    "volumes": [{"name": "config", "configMap": {"name": "config"}}],
    "volumeMounts": [{"name": "config", "mountPath": "/config"}],
    "podLabels": {"team": "1", "app.kubernetes.io/name": "other"},
    "podAnnotations": {"example.com/note": "true"},
    "serviceAccountName": "llm",
    "runtimeClassName": "nvidia",
    "nodeSelector": {"nvidia.com/gpu.product": "H100"},
    "tolerations": [{"key": "spot", "operator": "Exists"}],
    "affinity": {"podAntiAffinity": {}},
}
MONITORING = {"podMonitor": {"enabled": True, "labels": {"release": "1"}}, "dashboard": {"enabled": True}}
VALUES = {
    "defaults": {},
    "everything": POD_VALUES
    | {
        "autoscaling": {"enabled": True, "runningPerReplica": 32},
        "monitoring": MONITORING,
        "inferencePool": POOL,
    },
    "tls": {
        "secrets": {"tls": {"name": "certificate"}},
        "server": {"host": "::", "preStopSeconds": 0, "rollingUpdate": {"maxSurge": "25%"}},
        "resources": None,
        "monitoring": {"podMonitor": {"enabled": True}},
    },
    "batch": POD_VALUES | {"batch": {"enabled": True, "volume": CLAIM, "shards": 8, "parallelism": 2}},
}


@functools.cache
def release(name):
    return render(**VALUES[name])


def pod_of(name):
    return release(name)["Job" if name == "batch" else "Deployment"]["spec"]["template"]


@pytest.mark.parametrize(
    ("name", "kinds"),
    [
        ("defaults", SERVER_KINDS),
        ("everything", SERVER_KINDS | CUSTOM_KINDS | {"HorizontalPodAutoscaler", "ConfigMap"}),
        ("tls", SERVER_KINDS | {"PodMonitor"}),
        ("batch", {"Job"}),
    ],
)
def test_objects_fit_the_schemas(name, kinds):
    assert set(release(name)) == kinds
    for kind in kinds - CUSTOM_KINDS:
        for version in OLDEST, NEWEST:
            assert kubernetes_validate.validate(release(name)[kind], version, strict=True) == version


def test_the_schemas_refuse_a_misspelt_field():
    deployment = copy.deepcopy(release("defaults")["Deployment"])
    deployment["spec"]["template"]["spec"]["containers"][0]["startupProbe"]["periodSecond"] = 1
    with pytest.raises(kubernetes_validate.ValidationError, match="periodSecond"):
        kubernetes_validate.validate(deployment, NEWEST, strict=True)


def test_a_server_needs_keys_unless_it_is_told_otherwise():
    unset = {"allowNoApiKey": yaml.safe_load((CHART / "values.yaml").read_text())["allowNoApiKey"]}
    refusal = helm("template", "llm", **unset)
    assert refusal.returncode != 0 and "secrets.apiKeys.name is required" in refusal.stderr
    assert "Deployment" in render(**unset, secrets={"apiKeys": {"name": "keys"}})
    assert "Job" in render(**unset, batch={"enabled": True, "volume": CLAIM})


@pytest.mark.parametrize("name", ["everything", "batch"])
def test_extra_models_reach_the_container_with_their_options(name):
    (container,) = pod_of(name)["spec"]["containers"]
    flag = "--extra-model="
    plain, with_options = (each.removeprefix(flag) for each in container["args"] if each.startswith(flag))
    assert [plain, json.loads(with_options)] == POD_VALUES["extraModels"]


def test_helm_finds_no_fault():
    result = helm("lint", "--strict", **VALUES["everything"])
    assert result.returncode == 0, result.stdout


def test_every_object_finds_the_pods_and_their_port():
    specs = {kind: each.get("spec") for kind, each in release("everything").items()}
    pod = pod_of("everything")
    selectors = [specs[kind]["selector"] for kind in {"Deployment", "PodDisruptionBudget"} | CUSTOM_KINDS]
    for labels in [specs["Service"]["selector"], *(selector["matchLabels"] for selector in selectors)]:
        assert "llm" in labels.values()
        assert labels.items() <= pod["metadata"]["labels"].items()

    (port,) = pod["spec"]["containers"][0]["ports"]
    assert specs["Service"]["ports"][0]["targetPort"] == port["name"]
    assert specs["PodMonitor"]["podMetricsEndpoints"][0]["port"] == port["name"]
    assert specs["InferencePool"]["targetPorts"] == [{"number": port["containerPort"]}]
    target = specs["HorizontalPodAutoscaler"]["scaleTargetRef"]
    assert target["name"] == release("everything")[target["kind"]]["metadata"]["name"]
    assert "replicas" not in specs["Deployment"], "each upgrade would undo the autoscaler's choice"
    assert "prometheus.io/scrape" not in pod["metadata"]["annotations"], "the pods would be scraped twice"


@pytest.mark.parametrize("name", ["everything", "batch"])
def test_gpus_and_arguments_reach_the_container(name):
    (container,) = pod_of(name)["spec"]["containers"]
    assert container["resources"] == {
        "limits": {"cpu": 4, "memory": "8Gi", "nvidia.com/gpu": 2},
        "requests": {"memory": "8Gi"},
    }
    assert [each for each in container["args"] if not each.startswith("--extra-model")][-6:] == [
        "--device=cuda",
        "--tensor-parallel-size=2",
        *map(str, POD_VALUES["args"]),
    ]
    assert {"name": "nccl", "mountPath": "/dev/shm"} in container["volumeMounts"]
    assert "nccl" in [volume["name"] for volume in pod_of(name)["spec"]["volumes"]]


@pytest.mark.parametrize("name", ["defaults", "batch"])
def test_every_cache_is_on_the_writable_volume(name):
    (container,) = pod_of(name)["spec"]["containers"]
    env = {variable["name"]: variable.get("value") for variable in container["env"]}
    assert {"name": "cache", "mountPath": "/cache"} in container["volumeMounts"]
    assert [env["HF_HOME"], env["XDG_CACHE_HOME"], env["CUDA_CACHE_PATH"]] == [
        "/cache",
        "/cache",
        "/cache/cuda",
    ]


def test_a_cache_that_the_user_moves_is_named_once():
    moved = {"name": "CUDA_CACHE_PATH", "value": "/elsewhere"}
    (container,) = render(env=[moved])["Deployment"]["spec"]["template"]["spec"]["containers"]
    assert [variable for variable in container["env"] if variable["name"] == moved["name"]] == [moved]


def test_the_grace_period_outlasts_the_delay_and_the_drain():
    spec = pod_of("defaults")["spec"]
    (container,) = spec["containers"]
    assert "--host=0.0.0.0" in container["args"]
    assert "--shutdown-timeout=120" in container["args"]
    assert spec["terminationGracePeriodSeconds"] > container["lifecycle"]["preStop"]["sleep"]["seconds"] + 120


def test_the_config_map_holds_the_dashboard():
    (text,) = release("everything")["ConfigMap"]["data"].values()
    assert json.loads(text) == json.loads((CHART / "dashboard.json").read_text())


def test_a_typo_is_refused_in_every_group_of_values():
    typos = []

    def with_typos(values, name):
        typos.append(f"{name}Typo")
        groups = {key: each for key, each in values.items() if each and isinstance(each, dict)}
        ours = groups.keys() - {"limits", "podSecurityContext"}  # Those two are Kubernetes' to check.
        return {f"{name}Typo": 1} | {key: with_typos(groups[key], key) for key in ours}

    result = helm("template", **with_typos(yaml.safe_load((CHART / "values.yaml").read_text()), "top"))
    assert result.returncode != 0
    assert [typo for typo in typos if typo not in result.stderr] == []


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"image": ""}, "image is required"),
        ({"model": ""}, "model is required"),
        ({"gpus": -1}, "/gpus"),
        ({"gpus": 4}, "at least gpus + 2"),
        ({"batch": {"enabled": True}}, "batch.volume is required"),
        ({"autoscaling": {"enabled": True, "minReplicas": 5}}, "minReplicas is above"),
        ({"inferencePool": {"enabled": True}}, "endpointPicker.name is required"),
        ({"inferencePool": POOL, "secrets": {"tls": {"name": "a"}}}, "end TLS at the gateway"),
    ],
)
def test_bad_values_are_named(values, message):
    result = helm("template", **values)
    assert result.returncode != 0
    assert message in result.stderr
