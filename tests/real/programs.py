"""Install the servers and tools that the tests run, from conda-forge or Debian."""

import fcntl
import os
import shutil
import subprocess
from pathlib import Path

from tests.support.models import CACHE


def from_conda(*packages):
    """The `bin` folder of an environment that has these packages. Needs `micromamba`."""
    home = CACHE / "conda" / "+".join(packages)
    home.parent.mkdir(parents=True, exist_ok=True)
    with Path(f"{home}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home / "complete").exists():
            shutil.rmtree(home, ignore_errors=True)
            create = ["micromamba", "create", "-qy", "-p", home, "-c", "conda-forge", *packages]
            subprocess.run(create, check=True)
            (home / "complete").touch()
    return home / "bin"


def from_debian(package, program):
    """The path of a program. Installing it, if it is not on PATH, needs root."""
    if not shutil.which(program):
        environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
        apt = ["apt-get", "-qq", "-o", "DPkg::Lock::Timeout=600"]
        subprocess.run([*apt, "update"], check=True, env=environment)
        install = [*apt, "install", "-y", "--no-install-recommends", package]
        subprocess.run(install, check=True, env=environment)
    return Path(shutil.which(program))
