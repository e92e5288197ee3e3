"""Write the config file's JSON Schema, and the chart's values schema, which holds a copy of it.

Run `python k8s/render/schemas.py` after a change to a config model.
"""

import json
import subprocess
import sys
from pathlib import Path

import yaml

HERE = Path(__file__).parent


def write_schemas() -> None:
    published = subprocess.check_output([sys.executable, "-m", "gateway", "schema"], text=True)
    (HERE.parents[1] / "docs" / "config.schema.json").write_text(published)

    config = json.loads(published)
    del config["$schema"]
    values = yaml.safe_load((HERE / "values.schema.yaml").read_text())
    values["$defs"] = config.pop("$defs")
    values["$defs"]["KubernetesConfig"].pop("required", None)  # the chart adds the Services
    values["properties"]["config"] = config
    (HERE.parent / "chart" / "values.schema.json").write_text(json.dumps(values) + "\n")


if __name__ == "__main__":
    write_schemas()
