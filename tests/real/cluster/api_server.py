"""A real Kubernetes API server with RBAC, on loopback. No kubelet runs, so no container does."""

import json
import secrets
import subprocess
from contextlib import ExitStack

from tests.real.programs import free_ports, from_conda, running, wait_for

CERTIFICATE = (
    "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=api"
    " -addext subjectAltName=IP:127.0.0.1 -keyout server.key -out server.crt"
)


def programs():
    return from_conda("kubernetes-server", "kubernetes-client", "etcd")


class ApiServer(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.port, self._etcd_port, self._peer_port = free_ports(3)
        self.url = f"https://127.0.0.1:{self.port}"
        self._serving = ExitStack()

    def __enter__(self):
        subprocess.run(CERTIFICATE.split(), cwd=self.folder, check=True, capture_output=True)
        token = secrets.token_hex()
        (self.folder / "users.csv").write_text(f"{token},admin,admin,system:masters\n")
        cluster = {"server": self.url, "certificate-authority": "server.crt"}
        kubeconfig = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (self.folder / "kubeconfig").write_text(json.dumps(kubeconfig))
        clients, peers = (f"http://127.0.0.1:{p}" for p in (self._etcd_port, self._peer_port))
        etcd = [
            programs() / "etcd",
            "--unsafe-no-fsync",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
        ]
        with ExitStack() as stack:
            stack.enter_context(running(etcd, self.folder))
            stack.callback(self.stop)
            self.start()
            self.push(stack.pop_all())
        return self

    def start(self):
        flags = {
            "etcd-servers": f"http://127.0.0.1:{self._etcd_port}",
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": self.port,
            "endpoint-reconciler-type": "none",
            "service-cluster-ip-range": "10.96.0.0/24",
            "tls-cert-file": "server.crt",
            "tls-private-key-file": "server.key",
            "token-auth-file": "users.csv",
            "authorization-mode": "RBAC",
            "service-account-issuer": self.url,
            "service-account-key-file": "server.key",
            "service-account-signing-key-file": "server.key",
            # With these two, old versions are forgotten within seconds.
            "watch-cache": "false",
            "etcd-compaction-interval": "1s",
        }
        command = [programs() / "kube-apiserver", *(f"--{k}={v}" for k, v in flags.items())]
        program = self._serving.enter_context(running(command, self.folder))
        wait_for(program, lambda: not self.attempt("get", "--raw", "/readyz").returncode)

    def stop(self):
        self._serving.close()

    def attempt(self, *arguments, given=None):
        """Runs kubectl, whose standard input is `given` as JSON."""
        own = ["--kubeconfig", self.folder / "kubeconfig", "--cache-dir", self.folder / "cache"]
        command = [programs() / "kubectl", *own, "--namespace", "warmgate", *arguments]
        return subprocess.run(command, input=json.dumps(given), capture_output=True, text=True)

    def kubectl(self, *arguments, given=None):
        """Any warning fails the test."""
        result = self.attempt(*arguments, given=given)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    def apply(self, manifest):
        self.kubectl("apply", "-f", "-", given=manifest)
