"""`warmgate demo`, as a user runs it."""

import re
import subprocess
import sys

from tests.support.models import model_folder


def demo(*flags):
    command = [sys.executable, "-m", "gateway", "demo", *flags]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def test_the_demo_shows_hits_pools_and_cuts_beside_round_robin():
    done = demo("--conversations", "3", "--tokenizer", model_folder())
    assert (done.returncode, done.stderr) == (0, "")
    rows = {
        label.strip(): (int(ours), int(theirs))
        for label, ours, theirs in re.findall(r"│(.+?)│ +(\d+)%? │ +(\d+)%? │", done.stdout)
    }
    ours, round_robin = rows["Hit rate by tokens, confirmed"]
    assert ours > max(60, round_robin)
    assert rows["Requests"] == (72, 72)
    assert min(rows["tool_results"]) > 0
    assert min(rows["cut by clear_tool_results"]) > 0
    assert "simulated workers" in done.stdout


def test_a_tokenizer_that_cannot_be_loaded_is_named(tmp_path):
    done = demo("--tokenizer", str(tmp_path / "missing"))
    assert done.returncode == 2
    assert done.stderr.startswith(f"warmgate: Cannot load the tokenizer {tmp_path}")
