"""The chart's command lines, environments and probes, on the real program."""

import json
import socket
import ssl
import subprocess
import threading

import httpx
from chart import PROGRAMS
from mock_hub import MODEL, MockHub
from node import TIMEOUT_SECONDS
from program import TINY_CONFIG, quire, tiny_model
from serving import wait_until

REQUEST = {"prompt": "Hi", "max_tokens": 2}


class SlowHub(MockHub):
    def __init__(self):
        super().__init__({"config.json": json.dumps(TINY_CONFIG).encode()})
        self.asked, self.may_answer = threading.Event(), threading.Event()
        self.callback(self.may_answer.set)

    def answer(self, request):
        self.asked.set()
        self.may_answer.wait()
        return super().answer(request)


def test_a_pod_is_ready_once_its_gated_model_is_in_the_cache(node):
    hub = node.enter_context(SlowHub())
    hub.token = "hf_secret"
    node.secrets["hub"] = {"token": "hf_secret\n"}
    deployment = node.render(
        model=MODEL,
        env={"HF_ENDPOINT": hub.url},
        secrets={"hfToken": {"name": "hub"}},
        cacheVolume={"persistentVolumeClaim": {"claimName": "cache"}},
    )["Deployment"]

    pod = node.start(deployment)
    assert hub.asked.wait(TIMEOUT_SECONDS)
    socket.create_connection((pod.address, pod.ports["api"])).close()
    assert not pod.passes("startup", timeout=0.2)
    hub.may_answer.set()
    assert pod.wait_until_ready().passes("liveness")

    node.start(deployment).wait_until_ready()
    assert hub.downloads == ["config.json"], "the second pod should find it in the cache"


def test_probes_and_scrapes_pass_with_tls_and_keys(node):
    certificate, key = node.folder / "tls.crt", node.folder / "tls.key"
    command = [PROGRAMS / "openssl", "req", "-x509", "-newkey", "ed25519", "-noenc", "-subj", "/CN=llm"]
    subprocess.run([*command, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    node.secrets["certificate"] = {path.name: path.read_text() for path in (certificate, key)}
    node.secrets["access"] = {"keys": "first\nsecond\n"}
    release = node.render(secrets={"tls": {"name": "certificate"}, "apiKeys": {"name": "access"}})

    pod = node.start(release["Deployment"]).wait_until_ready()
    assert pod.passes("liveness")
    scrape = {key.removeprefix("prometheus.io/"): text for key, text in pod.metadata["annotations"].items()}
    assert node.answers("{scheme}://{address}:{port}{path}".format(address=pod.address, **scrape))

    trust = ssl.create_default_context(cafile=certificate)
    trust.check_hostname = False
    with httpx.Client(base_url=f"https://{pod.endpoint}", verify=trust, trust_env=False) as http:
        for key, status in {"first": 200, "second": 200, "third": 401}.items():
            assert (
                http.post("/v1/completions", json=REQUEST, headers={"x-api-key": key}).status_code == status
            )


def test_the_shards_of_a_job_answer_as_one_run_does_though_one_is_killed(node):
    data = node.claim("data")
    (data / "requests.jsonl").write_text("".join(f'{{"prompt": "Row {row}"}}\n' for row in range(60)))
    flags = ["--max-tokens", 100, "--max-num-seqs", 1]
    volume = {"persistentVolumeClaim": {"claimName": "data"}}
    job = node.render(args=flags, batch={"enabled": True, "volume": volume, "shards": 3})["Job"]

    evicted, output = node.start(job, completion_index=1), data / "answers-1-of-3.jsonl"
    wait_until(lambda: output.exists() and output.stat().st_size)
    evicted.process.kill()
    evicted.process.wait()
    for index in range(job["spec"]["completions"]):
        assert node.start(job, index).process.wait(TIMEOUT_SECONDS) == 0

    def answers(text):
        lines = map(json.loads, text.splitlines())
        return sorted((line["custom_id"], line["response"]["body"]["choices"][0]["text"]) for line in lines)

    whole = quire(
        "batch", *tiny_model(node.folder / "tiny"), *flags, "-i", data / "requests.jsonl", "-o", "-"
    )
    shards = [(data / f"answers-{index}-of-3.jsonl").read_text() for index in range(3)]
    assert all(shards)
    assert answers("".join(shards)) == answers(whole.stdout)
