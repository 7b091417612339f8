"""Two replicas behind nginx are replaced under steady traffic, in the order of a Deployment's rollout."""

import concurrent.futures
import contextlib
import json
import signal
import threading
import time

import httpx
from chart import PROGRAMS
from cpu_bench.server import free_port
from node import ONE_AT_A_TIME, TIMEOUT_SECONDS
from serving import wait_until

REQUEST = {"prompt": "Hi", "max_tokens": 8, "seed": 1}
REQUEST_INTERVAL_SECONDS = 0.04
LAG_SECONDS = 0.3  # From a pod's deletion until the proxy hears of it.

# With no second try, the proxy hides no failure.
NGINX_CONFIG = """
daemon off;
user root root;  # Ignored unless root runs it, when the default needs a group that Debian lacks.
pid {folder}/nginx.pid;
events {{}}
http {{
  access_log off;
  upstream replicas {{ {servers} }}
  server {{
    listen {address};
    location = /replicas {{ return 200 "{servers}"; }}
    location / {{
      proxy_pass http://replicas;
      proxy_set_header Host $http_host;
      proxy_http_version 1.1;
      proxy_buffering off;
      proxy_next_upstream off;
    }}
  }}
}}
"""


class Proxy:
    def __init__(self, node, pods):
        self.node, self.address, self.config = node, f"127.0.0.1:{free_port()}", node.folder / "nginx.conf"
        self.configure(pods)
        (node.folder / "var/tmp/nginx").mkdir(parents=True)
        command = [PROGRAMS.with_name("sbin") / "nginx", "-p", node.folder, "-c", self.config, "-e", "stderr"]
        self.process = node.spawn("nginx", command, {})
        node.callback(self.process.wait)
        node.callback(self.process.terminate)  # A kill would leave its workers running.
        wait_until(lambda: node.answers(f"http://{self.address}/replicas"))

    def configure(self, pods):
        self.servers = " ".join(f"server {pod.endpoint} max_fails=0;" for pod in pods)
        self.config.write_text(NGINX_CONFIG.format(folder=self.node.folder, **vars(self)))

    def route_to(self, pods):
        self.configure(pods)
        self.process.send_signal(signal.SIGHUP)
        wait_until(lambda: self.node.http.get(f"http://{self.address}/replicas").text == self.servers)

    def complete(self, stream):
        """The text of a whole answer, or None."""
        try:
            reply = self.node.http.post(
                f"http://{self.address}/v1/completions", json=REQUEST | {"stream": stream}
            )
        except httpx.TransportError:
            return None
        if reply.status_code != 200:
            return None
        if not stream:
            return reply.json()["choices"][0]["text"]
        events = [event[6:] for event in reply.text.split("\n\n") if event.startswith("data: ")]
        if events[-1:] != ["[DONE]"] or any("error" in json.loads(event) for event in events[:-1]):
            return None
        return "".join(json.loads(event)["choices"][0]["text"] for event in events[:-1])

    @contextlib.contextmanager
    def traffic(self):
        """Sends requests whether or not the earlier ones are answered. The list is filled at the end."""
        answers, futures, done = [], [], threading.Event()

        def send():
            while not done.wait(REQUEST_INTERVAL_SECONDS):
                futures.append(pool.submit(self.complete, stream=len(futures) % 2 == 0))

        with concurrent.futures.ThreadPoolExecutor(64) as pool:
            pool.submit(send)
            try:
                yield answers
            finally:
                done.set()
        answers.extend(future.result() for future in futures)


def delete(pod, proxy, remaining, stop_signal):
    """Signals the pod after its pre-stop delay, while it has open requests. Returns its exit status."""
    delay = pod.container["lifecycle"]["preStop"]["sleep"]["seconds"] if "lifecycle" in pod.container else 0
    with pod.occupied():
        wait_until(lambda: pod.gauge("vllm:num_requests_waiting") >= 2)
        if delay == 0:
            pod.process.send_signal(stop_signal)
        time.sleep(LAG_SECONDS)
        proxy.route_to(remaining)
        if delay:
            time.sleep(delay - LAG_SECONDS)
            assert pod.gauge("vllm:num_requests_waiting") >= 2
            pod.process.send_signal(stop_signal)
        wait_until(lambda: not pod.passes("readiness"))
    return pod.process.wait(TIMEOUT_SECONDS)


def roll(node, pods_to_replace, pre_stop_seconds, stop_signal):
    """The number of requests that did not get the right answer, and the old pods' exit statuses."""
    server = {"replicas": 2, "preStopSeconds": pre_stop_seconds}
    deployment = node.render(args=ONE_AT_A_TIME, server=server)["Deployment"]
    assert deployment["spec"]["strategy"]["rollingUpdate"] == {"maxSurge": 1, "maxUnavailable": 0}
    pods = [node.start(deployment).wait_until_ready() for _ in range(deployment["spec"]["replicas"])]
    proxy = Proxy(node, pods)
    expected = proxy.complete(stream=False)
    assert expected

    statuses = []
    with proxy.traffic() as answers:
        for _ in range(pods_to_replace):
            pods.append(node.start(deployment).wait_until_ready())
            proxy.route_to(pods)
            statuses.append(delete(pods.pop(0), proxy, pods, stop_signal))
    lost = len(answers) - answers.count(expected)
    print(f"lost {lost} of {len(answers)} requests")
    assert lost < len(answers)
    return lost, statuses


def test_no_request_is_lost(node):
    assert roll(node, pods_to_replace=2, pre_stop_seconds=1, stop_signal=signal.SIGTERM) == (0, [0, 0])


def test_requests_are_lost_without_the_drain(node):
    lost, _ = roll(node, pods_to_replace=1, pre_stop_seconds=1, stop_signal=signal.SIGKILL)
    assert lost >= 2


def test_requests_are_lost_without_the_delay(node):
    lost, statuses = roll(node, pods_to_replace=1, pre_stop_seconds=0, stop_signal=signal.SIGTERM)
    assert lost > 0
    assert statuses == [0]
