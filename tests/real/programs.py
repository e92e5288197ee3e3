"""Install the servers and tools that the tests need, each from its registry, and run them."""

import fcntl
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tests.support.models import CACHE

START_SECONDS = 180


def _installed(home, *commands):
    """Runs the commands that fill `home`, unless they have already succeeded."""
    home.parent.mkdir(parents=True, exist_ok=True)
    with Path(f"{home}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home / "complete").exists():
            shutil.rmtree(home, ignore_errors=True)
            for command in commands:
                subprocess.run(command, check=True)
            (home / "complete").touch()
    return home


def from_conda(*packages):
    """The `bin` folder of an environment that has these packages. Needs `micromamba`."""
    home = CACHE / "conda" / "+".join(packages)
    create = ["micromamba", "create", "-qy", "-p", home, "-c", "conda-forge", *packages]
    return _installed(home, create) / "bin"


def from_npm(package):
    """The folder with the programs of a `name@version`. Needs `npm`."""
    home = CACHE / "npm" / package.replace("/", "+")
    quiet = ["--no-audit", "--no-fund", "--no-update-notifier", "--no-package-lock"]
    install = ["npm", "install", *quiet, "--prefix", home, package]
    return _installed(home, install) / "node_modules" / ".bin"


def from_pypi(*packages):
    """The `bin` folder of a virtual environment that has each `name==version`."""
    home = CACHE / "pypi" / "+".join(packages).replace("==", "-")
    create, get_uv = [sys.executable, "-m", "venv", home], [home / "bin/pip", "install", "-q", "uv"]
    install = [home / "bin/uv", "pip", "install", "-q", "-p", home / "bin/python", *packages]
    return _installed(home, create, get_uv, install) / "bin"


def from_debian(package, program):
    """The path of a program. Installing it, if it is not on PATH, needs root."""
    if not shutil.which(program):
        environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
        apt = ["apt-get", "-qq", "-o", "DPkg::Lock::Timeout=600"]
        subprocess.run([*apt, "update"], check=True, env=environment)
        install = [*apt, "install", "-y", "--no-install-recommends", package]
        subprocess.run(install, check=True, env=environment)
    return Path(shutil.which(program))


@dataclass(frozen=True)
class Program:
    process: subprocess.Popen
    log: Path


@contextmanager
def running(command, folder, **options):
    """Runs in `folder`, where its output goes too. Options go to Popen."""
    log = folder / f"{Path(command[0]).name}.log"
    with (
        log.open("w") as output,
        subprocess.Popen(
            [*map(str, command)], cwd=folder, stdout=output, stderr=output, **options
        ) as process,
    ):
        try:
            yield Program(process, log)
        finally:
            process.kill()


def wait_for(program, condition):
    """An OSError counts as not yet."""
    deadline = time.monotonic() + START_SECONDS
    while program.process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError):
            if condition():
                return
        time.sleep(0.1)
    raise RuntimeError(f"{program.log.stem} did not start:\n{program.log.read_text()[-4000:]}")


def free_ports(count):
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]
