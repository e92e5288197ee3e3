import re
import shutil
from pathlib import Path

import yaml

from tests.real.cluster.manifests import K8S
from tests.real.cluster.prometheus import alerts, promtool, rule_file

CASES = Path(__file__).with_name("alert_cases.yaml")


def test_promtool_passes_the_rules_and_their_cases(tmp_path):
    promtool("check", "rules", "--lint-fatal", rule_file(tmp_path))
    promtool("test", "rules", shutil.copy(CASES, tmp_path))


def test_each_alert_has_a_firing_case_a_quiet_one_and_an_entry_in_the_manual():
    groups = yaml.safe_load(CASES.read_text())["tests"]
    cases = {(c["alertname"], "exp_alerts" in c) for g in groups for c in g["alert_rule_test"]}
    assert cases == {(name, fires) for name in alerts() for fires in (True, False)}
    manual = (K8S.parent / "docs" / "alerts.md").read_text()
    assert re.findall(r"^## (Warmgate\w+)", manual, re.MULTILINE) == list(alerts())
