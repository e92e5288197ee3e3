"""Write the schemas, then the kustomize folders' manifests from the chart.

Run `python k8s/render` after a change to the chart. It needs `helm`.
"""

import re
import subprocess
from pathlib import Path

import yaml
from schemas import write_schemas

HERE = Path(__file__).parent
K8S = HERE.parent

# Each manifest comes from the template of the same name, with at most one switch on.
MANIFESTS = {
    "base/gateway.yaml": None,
    "base/network.yaml": None,
    "base/rbac.yaml": None,
    "base/valkey.yaml": None,
    "base/workers.yaml": None,
    "components/autoscaling/autoscalers.yaml": "autoscaling",
    "components/ingress/ingress.yaml": "ingress",
    "components/monitoring/scrape.yaml": "monitoring",
}
CONFIGS = {"base/warmgate.yaml": None, "components/summaries/warmgate.yaml": "valkey"}
HEADER = "# Written from k8s/chart by `python k8s/render`.\n"
# Only Helm can keep the checksum current.
HELM_ONLY = re.compile(r"^# Source: .*\n|^ *annotations:\n *checksum/restart: .*\n", re.MULTILINE)


def template(name: str, switch: str | None) -> str:
    command = ["helm", "template", "warmgate", str(K8S / "chart"), "-s", f"templates/{name}"]
    command += ["--values", str(HERE / "kustomize-values.yaml")]
    if switch:
        command += ["--set", f"{switch}.enabled=true"]
    if switch == "ingress":  # the config is another file, and this renders only the Ingress
        command += ["--set", "config.allow_anonymous=true"]
    text = HELM_ONLY.sub("", subprocess.check_output(command, text=True))
    return re.sub(r"\n+", "\n", text).removeprefix("---\n")


if __name__ == "__main__":
    write_schemas()
    for path, switch in MANIFESTS.items():
        (K8S / path).write_text(HEADER + template(Path(path).name, switch))
    for path, switch in CONFIGS.items():
        config_map = yaml.safe_load(template("config.yaml", switch))
        (K8S / path).write_text(HEADER + config_map["data"]["warmgate.yaml"])
