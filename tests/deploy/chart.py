"""Renders the chart. `helm template` and `helm lint` need no cluster, and are given none."""

import json
import os
import subprocess
import tempfile

import yaml
from serving import ROOT

CHART = ROOT / "tools/deploy"
PROGRAMS = ROOT / ".deps-deploy/bin"
REQUIRED = {"image": "example.com/quire:1", "model": "owner/name", "allowNoApiKey": True}


def helm(*arguments, **values):
    with tempfile.TemporaryDirectory() as home:
        return subprocess.run(
            [PROGRAMS / "helm", *arguments, CHART, "--values", "-"],
            input=json.dumps(REQUIRED | values),
            env={"HOME": home, "KUBECONFIG": os.devnull},
            capture_output=True,
            text=True,
        )


def render(**values):
    """The objects of a release named llm, by kind."""
    result = helm("template", "llm", **values)
    assert result.returncode == 0, result.stderr
    objects = [each for each in yaml.load_all(result.stdout, yaml.CSafeLoader) if each]
    by_kind = {each["kind"]: each for each in objects}
    assert len(by_kind) == len(objects)
    return by_kind
