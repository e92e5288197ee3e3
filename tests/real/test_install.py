"""The package serves once installed, away from its source."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.rig import ask

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    home = tmp_path_factory.mktemp("environment")
    subprocess.run([sys.executable, "-m", "venv", home], check=True)
    return home


@pytest.fixture(params=["wheel", "git"])
def installed(request, environment, tmp_path):
    def pip(*arguments):
        subprocess.run([environment / "bin/pip", "-q", *arguments], check=True, cwd=tmp_path)

    if request.param == "wheel":
        pip("wheel", "--no-deps", ROOT)
        pip("install", *tmp_path.glob("*.whl"))
    else:
        pip("install", f"git+{ROOT.as_uri()}")
    yield environment / "bin/warmgate"
    pip("uninstall", "-y", "warmgate")


async def test_an_installed_package_serves(installed, environment, rig, tmp_path):
    worker = await rig.stub()
    _, client = await rig.process("--worker", worker.url, command=[installed], cwd=tmp_path)
    reply = await client.post(ask())
    assert reply.json["choices"][0]["message"]["content"] == "ok"
    assert int(reply.headers["x-warmgate-prompt-tokens"]) > 0
    assert not list(environment.glob("lib/*/site-packages/torch"))
