"""Discovery through the system's resolver and a real DNS server.

Both run in a network and mount namespace of their own, where the test can replace resolv.conf.
"""

import asyncio
import logging
import signal
import subprocess
import sys
from pathlib import Path

import uvloop

from gateway.config.discovery import DiscoveryConfig
from gateway.workers.discovery.follow import discover
from tests.real.programs import from_debian, running
from tests.support.rig import until

ROOT = Path(__file__).parents[3]
ISOLATED = (
    'ip link set lo up && mount --bind "$1/resolv.conf" /etc/resolv.conf && "$0" -m "$2" "$1"'
)


def test_workers_follow_their_name_and_outlast_the_dns_server(tmp_path):
    from_debian("dnsmasq-base", "dnsmasq")
    from_debian("iproute2", "ip")
    (tmp_path / "resolv.conf").write_text("nameserver 127.0.0.1\n")
    shell = ["sh", "-c", ISOLATED, sys.executable, tmp_path, "tests.real.cluster.test_dns"]
    subprocess.run(["unshare", "--map-root-user", "--net", "--mount", *shell], cwd=ROOT, check=True)


async def scenario(folder):
    hosts, answers, logged = folder / "hosts", [], []
    logging.getLogger("warmgate").addFilter(lambda record: logged.append(record.msg))
    server = ["dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts"]
    server += ["--listen-address=127.0.0.1", "--bind-interfaces", "--local=/test/"]
    server += [f"--addn-hosts={hosts}"]

    def publish(*addresses):
        hosts.write_text("".join(f"{address} vllm.test\n" for address in addresses))

    async def sees(*hosts):
        await until(lambda: answers[-1:] == [{f"http://{host}:8000" for host in hosts}])

    publish("192.0.2.1", "192.0.2.2", "2001:db8::1")
    config = DiscoveryConfig(dns=["http://vllm.test:8000/v1"], refresh_seconds=0.05)
    with running(server, folder) as dns:
        task = asyncio.create_task(discover(config, answers.append))
        await sees("192.0.2.1", "192.0.2.2")
        for addresses in ([], ["2001:db8::1"], ["192.0.2.3"]):
            publish(*addresses)
            dns.process.send_signal(signal.SIGHUP)
            await sees(*(f"[{address}]" if ":" in address else address for address in addresses))
        logged.clear()
    await until(lambda: "discovery_failed" in logged)
    assert answers[-1] == {"http://192.0.2.3:8000"}
    publish("192.0.2.4")
    with running(server, folder):
        await sees("192.0.2.4")
    assert task.cancel()


if __name__ == "__main__":
    uvloop.run(scenario(Path(sys.argv[1])))
