"""A shared prompt is what another replica needs to diagnose the next turn: hashes and sizes."""

from array import array

from msgspec import Struct

from gateway.diagnostics.causes.fingerprint import Preamble
from gateway.diagnostics.causes.history import Fingerprint, RequestHistory
from gateway.diagnostics.causes.lines import Lines


class _Chat(Struct, array_like=True, gc=False):
    """These are the fields of a `Fingerprint`, with each array as its bytes."""

    preamble: tuple[int, list[int], int, tuple[bytes, bytes], tuple[int, int], int, int]
    messages: bytes
    task: tuple[bytes, bytes]
    question: bytes
    sizes: tuple[int, int, int]
    ids_digest: int
    keys: tuple[int, ...]
    previous_key: int | None


class SharedPrompt(Struct, array_like=True, gc=False):
    age_seconds: float
    """The request arrived this long ago. Replicas have no clock in common."""
    block_hashes: list[int]
    chat: _Chat | None = None
    worker: str = ""
    conversation_key: int = 0


def shared_chat(sent: Fingerprint, before: Fingerprint | None) -> _Chat:
    preamble = sent.preamble
    return _Chat(
        (
            preamble.digest,
            [digest for _, digest in preamble.tools],
            preamble.system_messages,
            _packed(preamble.lines),
            preamble.outline,
            preamble.documents,
            preamble.options,
        ),
        sent.messages.tobytes(),
        _packed(sent.task),
        sent.question.tobytes(),
        (sent.tokens, sent.original_tokens, sent.recalled_tokens),
        sent.ids_digest,
        sent.keys,
        before.keys[1] if before else None,
    )


def learn_chat(history: RequestHistory, chat: _Chat, arrived_at: float) -> None:
    before = None if chat.previous_key is None else history.find(chat.previous_key)
    digest, tools, system_messages, lines, outline, documents, options = chat.preamble
    if before and before.preamble.digest == digest:
        preamble = before.preamble
    else:
        nameless = tuple(("", tool) for tool in tools)
        preamble = Preamble(
            digest, nameless, system_messages, _lines(lines), outline, documents, options
        )
        preamble = history.add_preamble(preamble)
    sent = Fingerprint(
        preamble,
        array("Q", chat.messages),
        _lines(chat.task),
        array("Q", chat.question),
        *chat.sizes,
        arrived_at,
        chat.ids_digest,
        chat.keys,
    )
    history.store(sent, before)


def _packed(lines: Lines) -> tuple[bytes, bytes]:
    return lines.hashes.tobytes(), lines.sizes.tobytes()


def _lines(packed: tuple[bytes, bytes]) -> Lines:
    return Lines(array("Q", packed[0]), array("I", packed[1]))
