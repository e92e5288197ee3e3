"""NIXL listens on every interface, so its engines run in a namespace that has only loopback."""

import os
import subprocess
import sys
from pathlib import Path

from huggingface_hub import snapshot_download

from tests.real.programs import from_debian
from tests.real.vllm import transfer_environment
from tests.support.models import SMOLLM2, revision


def test_two_real_engines_split_prefill_and_decode():
    transfer_environment()
    files = ["*.json", "merges.txt", "model.safetensors"]
    snapshot_download(SMOLLM2, revision=revision(SMOLLM2), allow_patterns=files)
    unshare, ip = from_debian("util-linux", "unshare"), from_debian("iproute2", "ip")
    isolated = [unshare, "--map-root-user", "--net", "sh", "-c", '"$0" link set lo up && "$@"', ip]
    tests = [sys.executable, "-m", "pytest", "-q", Path(__file__).with_name("split_engines.py")]
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    assert subprocess.run([*isolated, *tests], env=offline).returncode == 0
