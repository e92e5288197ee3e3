"""Runs a command where the only network is a loopback whose port 8080 leads to the gateway."""

import asyncio
import socket
import sys
from contextlib import suppress
from urllib.parse import urlsplit

from tests.real.programs import from_debian

RUN_SECONDS = 600
"""This limit only ends a failing test."""
# A socket stays in the namespace in which it was made, whichever process holds it.
_HAND_OVER_PORT = """
import os, socket, subprocess, sys
ip, parent, *command = sys.argv[1:]
subprocess.run([ip, "link", "set", "lo", "up"], check=True)
listener = socket.create_server(("127.0.0.1", 8080))
with socket.socket(fileno=int(parent)) as channel:
    socket.send_fds(channel, [b"."], [listener.fileno()])
os.execvp(command[0], command)
"""


async def run_isolated(script, gateway_url, folder, environment):
    """The exit status and the output of a shell script. Nothing that it starts outlives it."""
    ours, theirs = socket.socketpair()
    namespaces = ["--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
    start = [sys.executable, "-c", _HAND_OVER_PORT, from_debian("iproute2", "ip")]
    with ours, theirs:
        process = await asyncio.create_subprocess_exec(
            *["unshare", *namespaces, *start, str(theirs.fileno()), "bash", "-ec", script],
            cwd=folder,
            env=environment,
            pass_fds=[theirs.fileno()],
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        theirs.close()
        _, handed, _, _ = await asyncio.to_thread(socket.recv_fds, ours, 1, 1)
    assert handed, f"No network namespace: {await process.communicate()}"

    async def forward(reader, writer):
        replies, requests = await asyncio.open_connection("127.0.0.1", urlsplit(gateway_url).port)
        await asyncio.gather(_copy(reader, requests), _copy(replies, writer))

    try:
        async with await asyncio.start_server(forward, sock=socket.socket(fileno=handed[0])):
            output, _ = await asyncio.wait_for(process.communicate(), RUN_SECONDS)
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    return process.returncode, output.decode(errors="replace")


async def _copy(reader, writer):
    try:
        with suppress(ConnectionError):
            while chunk := await reader.read(2**16):
                writer.write(chunk)
                await writer.drain()
    finally:
        writer.close()
