"""Prometheus and promtool, with the shipped rules."""

import subprocess

import yaml

from tests.real.cluster.manifests import K8S
from tests.real.programs import from_debian

MONITORING = K8S / "components" / "monitoring"


def rule_file(folder):
    """The manual's way to get plain rules out of the PrometheusRule."""
    path = folder / "rules.yaml"
    path.write_bytes(subprocess.check_output(["sed", "1,/^spec:/d", MONITORING / "alerts.yaml"]))
    return path


def alerts():
    groups = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["spec"]["groups"]
    return {rule["alert"]: rule for group in groups for rule in group["rules"]}


def promtool(*arguments, given=None):
    command = [from_debian("prometheus", "promtool"), *arguments]
    result = subprocess.run(command, input=given, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
