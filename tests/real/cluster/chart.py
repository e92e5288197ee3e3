"""The Helm chart, rendered and installed by a real Helm."""

import json
import subprocess

import yaml

from tests.real.cluster.manifests import K8S, by_name
from tests.real.programs import from_conda

CHART = K8S / "chart"


def programs():
    return from_conda("kubernetes-helm")


def template(values, *flags):
    command = [programs() / "helm", "template", "warmgate", CHART, "--values", "-", *flags]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def manifests(values):
    result = template(values)
    assert (result.returncode, result.stderr) == (0, "")
    return by_name(yaml.safe_load_all(result.stdout))


class Release:
    """A release in a namespace of its own. Any warning, such as pod security's, fails the test."""

    def __init__(self, cluster, namespace, name="gate"):
        self.cluster, self.namespace, self.name = cluster, namespace, name
        labels = {"pod-security.kubernetes.io/warn": "restricted"}
        metadata = {"name": namespace, "labels": labels}
        cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})

    def install(self, values, *flags):
        self._helm("install", self.name, CHART, "--values", "-", *flags, given=values)

    def upgrade(self, values, *flags):
        self._helm("upgrade", self.name, CHART, "--values", "-", *flags, given=values)

    def uninstall(self):
        self._helm("uninstall", self.name)

    def objects(self, kinds):
        """What the API server holds of this release, in any namespace."""
        selector = f"app.kubernetes.io/instance={self.name}"
        listing = self.cluster.kubectl("get", kinds, "-A", "-l", selector, "-o", "json")
        return by_name(json.loads(listing)["items"])

    def _helm(self, *arguments, given=None):
        where = ["--kubeconfig", self.cluster.folder / "kubeconfig", "--namespace", self.namespace]
        result = subprocess.run(
            [programs() / "helm", *where, *arguments],
            input=json.dumps(given),
            env={"HOME": str(self.cluster.folder)},
            capture_output=True,
            text=True,
        )
        assert (result.returncode, result.stderr) == (0, "")
