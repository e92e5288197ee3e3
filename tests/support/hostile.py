"""Clients that misbehave, towards a gateway that a test has started."""

import asyncio
import json
import socket

from yarl import URL

from tests.support.rig import CHAT


def many_messages(count, text="a"):
    roles = ("user", "assistant")
    return {"messages": [{"role": roles[n % 2], "content": text} for n in range(count)]}


def result_of_spaces(count):
    """A long run of spaces is one word to a tokenizer, and slow to encode."""
    call = {"id": "1", "type": "function", "function": {"name": "read", "arguments": "{}"}}
    called = {"role": "assistant", "tool_calls": [call]}
    result = {"role": "tool", "tool_call_id": "1", "content": f"a{' ' * count}b"}
    return {"messages": [{"role": "user", "content": "Read it."}, called, result]}


async def unfinished_upload(stack, url, sent, headers=None):
    """Sends all but the last byte of a body, and returns the reader of the reply."""
    reader, _ = await connect(stack, url, _head(len(sent) + 1, headers) + sent)
    return reader


async def connect(stack, url, sent=b""):
    """Opens a connection that stays open, sends some bytes, and returns its reader and writer."""
    reader, writer = await asyncio.open_connection(URL(url).host, URL(url).port)
    stack.callback(lambda: writer.transport.abort())  # a writer that is collected closes
    writer.write(sent)
    return reader, writer


def unfinished_head(kib):
    """Returns the start of a request, with headers of about this size."""
    fields = (f"X-{number}-{'n' * 4000}: {'v' * 4180}\r\n" for number in range(kib // 8))
    return f"GET /v1/models HTTP/1.1\r\nHost: gateway\r\n{''.join(fields)}".encode()


async def unread_request(stack, url, request, headers=None):
    """Sends a request on a socket that is never read."""
    loop, body = asyncio.get_running_loop(), json.dumps(request).encode()
    client = stack.enter_context(socket.socket())
    client.setblocking(False)
    await loop.sock_connect(client, (URL(url).host, URL(url).port))
    await loop.sock_sendall(client, _head(len(body), headers) + body)


def _head(length, headers):
    fields = {"Host": "gateway", "Content-Length": length, **(headers or {})}
    lines = [f"POST {CHAT} HTTP/1.1", *(f"{name}: {value}" for name, value in fields.items())]
    return "\r\n".join([*lines, "", ""]).encode()
