"""Stands in for the kubelet: runs a rendered pod's command with its environment, volumes and probes.

There is no container. A volume is a folder, whose path replaces the mount's, and each pod has a loopback
address of its own. Security contexts and resource limits have no effect.
"""

import contextlib
import itertools
import re
import subprocess

import httpx
from chart import render
from cpu_bench.server import free_port
from program import tiny_model
from serving import QUIRE, wait_until

TIMEOUT_SECONDS = 60
CONTEXT = 65536  # Tokens: all that the tiny model's KV cache holds.
ONE_AT_A_TIME = ["--max-num-seqs", 1]
ENDLESS = {"prompt": "x", "max_tokens": CONTEXT - 1, "stream": True}


class Node(contextlib.ExitStack):
    """Owns the processes of a test."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.secrets = {}  # By name, each a dict of its keys.
        self.pod_numbers = itertools.count(2)
        self.http = self.enter_context(httpx.Client(timeout=TIMEOUT_SECONDS, trust_env=False, verify=False))
        self.http.headers["Connection"] = "close"

    def spawn(self, name, command, env):
        log = self.folder / f"{name}.log"
        with log.open("w") as file:
            process = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=file, stderr=file)
        self.callback(lambda: print(f"--- {name}\n{log.read_text()[-2000:]}"))  # Shown if the test fails.
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def answers(self, url, timeout=TIMEOUT_SECONDS):
        try:
            return self.http.get(url, timeout=timeout).is_success
        except httpx.TransportError:
            return False

    def claim(self, name):
        (folder := self.folder / f"claim-{name}").mkdir(exist_ok=True)
        return folder

    def render(self, args=(), env=None, server=None, **values):
        """The chart for a tiny model, which is mounted unless `model` names another."""
        _, *tiny_args = tiny_model(self.claim("models") / "tiny", max_position_embeddings=CONTEXT)
        env = [{"name": name, "value": value} for name, value in (env or {"HF_HUB_OFFLINE": "1"}).items()]
        tiny = {
            "model": "/models/tiny",
            "volumes": [{"name": "models", "persistentVolumeClaim": {"claimName": "models"}}],
            "volumeMounts": [{"name": "models", "mountPath": "/models"}],
            "args": [*tiny_args, *args],
            "env": [*env, {"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}],
            "server": {"host": "$(POD_IP)", "port": free_port(), **(server or {})},
        }
        return render(**tiny | values)

    def start(self, workload, completion_index=None):
        return Pod(self, workload["spec"]["template"], completion_index)


class Pod:
    def __init__(self, node, template, completion_index):
        number = next(node.pod_numbers)
        self.node, self.name, self.address = node, f"pod-{number}", f"127.0.0.{number}"
        self.metadata, self.spec = template["metadata"], template["spec"]
        (self.container,) = self.spec["containers"]
        self.ports = {port["name"]: port["containerPort"] for port in self.container.get("ports", [])}

        folders = {volume["name"]: self.make_volume(volume) for volume in self.spec["volumes"]}
        self.mounts = {mount["mountPath"]: folders[mount["name"]] for mount in self.container["volumeMounts"]}
        env = {variable["name"]: self.value_of(variable) for variable in self.container["env"]}
        if completion_index is not None:
            env["JOB_COMPLETION_INDEX"] = str(completion_index)
        program, *words = self.container["command"] + self.container["args"]
        words = [self.on_node(re.sub(r"\$\((\w+)\)", lambda name: env[name[1]], word)) for word in words]
        self.process = node.spawn(self.name, [QUIRE.with_name(program), *words], env)

    def make_volume(self, volume):
        if "persistentVolumeClaim" in volume:
            return self.node.claim(volume["persistentVolumeClaim"]["claimName"])
        (folder := self.node.folder / f"{self.name}-{volume['name']}").mkdir()
        if "emptyDir" not in volume:
            for key, text in self.node.secrets[volume["secret"]["secretName"]].items():
                (folder / key).write_text(text)
        return folder

    def on_node(self, word):
        """A path in the container, or a flag with one, as it is outside."""
        return re.sub(r"(?:^|(?<==))/[^/]+", lambda mount: str(self.mounts[mount[0]]), word)

    def value_of(self, variable):
        match variable:
            case {"value": value}:
                return self.on_node(value)
            case {"valueFrom": {"secretKeyRef": {"name": name, "key": key}}}:
                return self.node.secrets[name][key]
            case {"valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}:
                return self.address
        raise NotImplementedError(variable)

    @property
    def endpoint(self):
        return f"{self.address}:{self.ports['api']}"

    def passes(self, probe, timeout=None):
        probe = self.container[f"{probe}Probe"]
        get = probe["httpGet"]
        url = f"{get['scheme'].lower()}://{self.address}:{self.ports[get['port']]}{get['path']}"
        return self.node.answers(url, timeout or probe["timeoutSeconds"])

    def wait_until_ready(self):
        wait_until(lambda: self.process.poll() is not None or self.passes("startup"))
        assert self.passes("readiness")
        return self

    def gauge(self, name):
        text = self.node.http.get(f"http://{self.endpoint}/metrics").text
        return float(re.search(rf"^{name}{{.*}} (\S+)$", text, re.M)[1])

    @contextlib.contextmanager
    def occupied(self):
        """With the arguments ONE_AT_A_TIME, requests stay in the queue until this ends."""
        with self.node.http.stream("POST", f"http://{self.endpoint}/v1/completions", json=ENDLESS) as reply:
            assert reply.status_code == 200
            yield
