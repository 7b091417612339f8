"""A real Prometheus scrapes two pods as their annotations say, and answers all that is asked of it."""

import json
import math
import re
import time

import pytest
from chart import CHART, PROGRAMS
from cpu_bench.server import free_port
from node import CONTEXT, Node
from serving import wait_until

DASHBOARD = json.loads((CHART / "dashboard.json").read_text())
VARIABLES = {"$__rate_interval": "1m", "$namespace": "default", "$model": "tiny"}
SCRAPE_SECONDS = 0.2


def scrape_config(pod):
    scrape = {key.removeprefix("prometheus.io/"): text for key, text in pod.metadata["annotations"].items()}
    assert scrape["scrape"] == "true"
    target = {
        "targets": [f"{pod.address}:{scrape['port']}"],
        "labels": {"namespace": "default", "pod": pod.name},
    }
    return {
        "job_name": pod.name,
        "scheme": scrape["scheme"],
        "metrics_path": scrape["path"],
        "scrape_interval": f"{SCRAPE_SECONDS * 1000:.0f}ms",
        "static_configs": [target],
    }


class Prometheus:
    def __init__(self, node, pods):
        self.node, self.address = node, f"127.0.0.1:{free_port()}"
        config = node.folder / "prometheus.yml"
        config.write_text(json.dumps({"scrape_configs": list(map(scrape_config, pods))}))
        flags = [f"--config.file={config}", f"--storage.tsdb.path={node.folder / 'series'}"]
        node.spawn(
            "prometheus", [PROGRAMS / "prometheus", *flags, f"--web.listen-address={self.address}"], {}
        )
        wait_until(lambda: node.answers(f"http://{self.address}/-/ready"))

    def ask(self, path, **parameters):
        reply = self.node.http.get(f"http://{self.address}/api/v1/{path}", params=parameters)
        assert reply.status_code == 200, reply.text
        return reply.json()["data"]

    def query(self, expression):
        """The labels and the value of each series that has a number."""
        expression = re.sub(r"\$\w+", lambda variable: VARIABLES[variable[0]], expression)
        series = self.ask("query", query=expression)["result"]
        return [(each["metric"], value) for each in series if math.isfinite(value := float(each["value"][1]))]

    def wait_for_scrapes(self, pods):
        now = time.time()
        wait_until(lambda: len(self.query(f"timestamp(up) > {now} and up == 1")) == len(pods))


@pytest.fixture(scope="module")
def scraped(tmp_path_factory):
    with Node(tmp_path_factory.mktemp("node")) as node:
        release = node.render(
            args=["--served-model-name", "tiny", "--num-speculative-tokens", 2, "--block-size", 16],
            autoscaling={"enabled": True, "runningPerReplica": 8},
        )
        pods = [node.start(release["Deployment"]).wait_until_ready() for _ in range(2)]
        prometheus = Prometheus(node, pods)
        request = {"prompt": "again " * 20, "max_tokens": 64, "temperature": 0}
        for _ in range(2):  # A rate needs a series to be seen before it grows.
            for pod in pods:
                node.http.post(f"http://{pod.endpoint}/v1/completions", json=request).raise_for_status()
            prometheus.wait_for_scrapes(pods)
        yield prometheus, release


@pytest.mark.parametrize("panel", DASHBOARD["panels"], ids=lambda panel: panel["title"])
def test_every_query_of_the_dashboard_returns_data(scraped, panel):
    prometheus, _ = scraped
    assert panel["targets"]
    for target in panel["targets"]:
        series = prometheus.query(target["expr"])
        assert series, target["expr"]
        for labels, _ in series:
            assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= labels.keys()


def test_the_dashboard_lists_the_namespaces_and_the_models(scraped):
    prometheus, _ = scraped
    found = {}
    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            found[variable["name"]] = {labels[label] for labels, _ in prometheus.query(selector)}
    assert found == {"namespace": {"default"}, "model": {"tiny"}}


def test_each_pod_has_the_metrics_that_the_autoscaler_names(scraped):
    prometheus, release = scraped
    metrics = release["HorizontalPodAutoscaler"]["spec"]["metrics"]
    assert [len(prometheus.query(metric["pods"]["metric"]["name"])) for metric in metrics] == [2, 2]


def test_the_model_server_protocol_of_the_inference_extension_is_met(scraped):
    prometheus, _ = scraped
    metadata = prometheus.ask("metadata")
    for name in "num_requests_waiting", "num_requests_running", "kv_cache_usage_perc", "cache_config_info":
        assert [each["type"] for each in metadata[f"vllm:{name}"]] == ["gauge"]
    (labels, _), _ = prometheus.query("vllm:cache_config_info")
    assert (labels["block_size"], labels["num_gpu_blocks"]) == ("16", str(CONTEXT // 16))
