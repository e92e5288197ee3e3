"""Build the Dockerfile on a bootstrapped base, and run a pod's container with no kubelet."""

import json
import os
import ssl
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.real.cluster.manifests import K8S
from tests.real.programs import from_debian
from tests.support.models import CACHE

BASE_PACKAGES = "python3-venv,python-is-python3,ca-certificates,netbase"
AUTHORITIES = "/etc/ssl/certs/ca-certificates.crt"


@dataclass(frozen=True)
class Image:
    root: Path
    config: dict


def _base():
    """Debian with Python 3.11 stands in for python:3.11-slim, so no registry is needed."""
    archive = CACHE / "image-base.tar"
    if not archive.exists():
        archive.parent.mkdir(parents=True, exist_ok=True)
        draft = archive.with_stem("image-base-draft")
        bootstrap = [from_debian("mmdebstrap", "mmdebstrap"), "--quiet", "--variant=apt"]
        subprocess.run([*bootstrap, f"--include={BASE_PACKAGES}", "bookworm", draft], check=True)
        draft.rename(archive)
    return archive


def host_authorities():
    """Downloads trust what this machine trusts, as they must behind a proxy."""
    return ssl.get_default_verify_paths().cafile


@contextmanager
def built():
    with tempfile.TemporaryDirectory() as folder:

        def buildah(*arguments):
            storage = ["--root", f"{folder}/root", "--runroot", f"{folder}/run"]
            command = [from_debian("buildah", "buildah"), *storage, "--storage-driver=vfs"]
            return subprocess.check_output([*command, *arguments], text=True).strip()

        empty = buildah("from", "scratch")
        buildah("add", empty, _base(), "/")
        buildah("commit", "--quiet", "--rm", empty, "localhost/base")
        buildah(
            *("build", "--pull-never", "--isolation=chroot", "--build-arg=BASE=localhost/base"),
            *("--volume", f"{host_authorities()}:{AUTHORITIES}:ro"),
            *("--file", K8S / "Dockerfile", "--tag", "localhost/warmgate", K8S.parent),
        )
        described = json.loads(buildah("inspect", "--type=image", "localhost/warmgate"))
        root = buildah("mount", buildah("from", "--pull-never", "localhost/warmgate"))
        yield Image(Path(root), described["OCIv1"]["config"])


class Container:
    """The one container of a pod's spec. Its volumes are the folders of their names in `folder`."""

    def __init__(self, image, pod, folder):
        (self.spec,) = pod["containers"]
        self._image, self._security = image, pod["securityContext"]
        self._mounts = []
        for mount in self.spec["volumeMounts"]:
            source = folder / mount["name"] / mount.get("subPath", "")
            source.mkdir(parents=True, exist_ok=True)
            os.chown(source, 0, self._security["fsGroup"])
            source.chmod(0o2775)
            self.mount(source, mount["mountPath"], read_only=mount.get("readOnly", False))

    def mount(self, source, target, read_only=True):
        # A bind alone would make the missing folders above it private to root.
        self._mounts += ["--dir", Path(target).parent]
        self._mounts += ["--ro-bind" if read_only else "--bind", source, target]

    def command(self, *arguments, **environment):
        """Return a command that runs the entry point as process 1, on the caller's network."""
        config, security = self._image.config, self._security
        user, group = security["runAsUser"], security["runAsGroup"]
        accounts = (
            line.split(":") for line in (self._image.root / "etc/passwd").read_text().splitlines()
        )
        (home,) = [account[5] for account in accounts if account[2] == str(user)]
        variables = dict(pair.split("=", 1) for pair in config["Env"]) | {"HOME": home}
        variables |= {one["name"]: one["value"] for one in self.spec["env"] if "value" in one}
        read_only = self.spec["securityContext"]["readOnlyRootFilesystem"]
        return [
            from_debian("bubblewrap", "bwrap"),
            *("--bind", self._image.root, "/", "--proc", "/proc", "--dev", "/dev", *self._mounts),
            *(["--remount-ro", "/"] if read_only else []),
            *("--unshare-pid", "--as-pid-1", "--chdir", config["WorkingDir"], "--clearenv"),
            *(part for pair in (variables | environment).items() for part in ("--setenv", *pair)),
            *("/usr/bin/setpriv", f"--reuid={user}", f"--regid={group}", "--clear-groups"),
            *("--no-new-privs", "--inh-caps=-all", "--bounding-set=-all"),
            *config["Entrypoint"],
            *(arguments or self.spec["args"]),
        ]
