"""The shipped manifests, as kustomize renders them."""

import subprocess
from functools import cache
from pathlib import Path

import yaml

from tests.real.cluster.api_server import programs

K8S = Path(__file__).parents[3] / "k8s"


def by_name(objects):
    return {(one["kind"], one["metadata"]["name"]): one for one in objects if one}


@cache
def rendered(folder=K8S / "full"):
    text = subprocess.check_output([programs() / "kubectl", "kustomize", folder])
    return by_name(yaml.safe_load_all(text))


def pod(kind, name):
    return rendered()[kind, name]["spec"]["template"]["spec"]


def gateway_settings(folder=K8S / "full"):
    return yaml.safe_load(rendered(folder)["ConfigMap", "warmgate"]["data"]["warmgate.yaml"])
