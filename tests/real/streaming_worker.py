"""A scripted worker as a process of its own, so that a test can kill or freeze it."""

import asyncio
import subprocess
import sys
from contextlib import contextmanager

from tests.support.stub_worker import DONE, StubWorker, answer, delta, open_stream

CHUNKS = 20


@contextmanager
def streaming_worker():
    """Its process and its URL."""
    with subprocess.Popen([sys.executable, "-m", __name__], stdout=subprocess.PIPE) as process:
        try:
            yield process, process.stdout.readline().decode().strip()
        finally:
            process.kill()


async def _reply(request):
    if not (await request.json()).get("stream"):
        return await answer(request)
    stream = await open_stream(request)
    await asyncio.sleep(1)  # so that some requests have not begun their reply when a fault comes
    for _ in range(CHUNKS):
        await stream.write(delta("word"))
        await asyncio.sleep(0.1)
    await stream.write(delta("", "stop") + DONE)
    return stream


async def _serve():
    worker = await StubWorker().start()
    worker.reply = _reply
    print(worker.url, flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(_serve())
