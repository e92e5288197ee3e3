"""The Ingress's annotations, as the nginx directives that they stand for, on a real nginx."""

import asyncio
import socket

from tests.real.cluster.manifests import K8S, rendered
from tests.real.programs import free_ports, from_debian, running, wait_for
from tests.support.rig import ask
from tests.support.stub_worker import DONE, delta, open_stream

CONFIG = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off;
    proxy_ignore_headers X-Accel-Buffering;  # the gateway's header would do the annotation's job
    {temporary}
    server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass {url}; {directives} }} }}
}}
"""


def nginx_config(port, url):
    ingress = rendered(K8S / "components/ingress")["Ingress", "warmgate"]
    annotations = ingress["metadata"]["annotations"]
    directives = " ".join(f"{key.split('/')[1]} {value};" for key, value in annotations.items())
    directives = directives.replace("-", "_").replace("proxy_body_size", "client_max_body_size")
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temporary = " ".join(f"{kind}_temp_path {kind};" for kind in kinds)
    return CONFIG.format(port=port, url=url, directives=directives, temporary=temporary)


async def test_each_event_arrives_before_the_next_is_sent(rig, tmp_path):
    arrived = asyncio.Semaphore(0)

    async def in_step(request):
        stream = await open_stream(request)
        for word in "abc":
            await stream.write(delta(word))
            await arrived.acquire()
        await stream.write(delta("", "stop") + DONE)
        return stream

    worker = await rig.stub()
    worker.reply = in_step
    gateway, (port,) = await rig.gateway(worker), free_ports(1)
    (tmp_path / "nginx.conf").write_text(nginx_config(port, gateway.url))
    command = [from_debian("nginx-light", "nginx"), "-p", ".", "-c", "nginx.conf", "-e", "stderr"]
    with running(command, tmp_path) as nginx:
        wait_for(nginx, lambda: not socket.create_connection(("127.0.0.1", port)).close())
        client = await rig.client(f"http://127.0.0.1:{port}", None)
        async with asyncio.timeout(30), client.open(ask(stream=True)) as reply:
            for word in "abc":
                assert await reply.content.readuntil(b"\n\n") == delta(word)
                arrived.release()
        past_the_default_limit = await client.post(ask(padding=" " * 2**21, model="unknown"))
        assert past_the_default_limit.error["code"] == "model_not_found"
