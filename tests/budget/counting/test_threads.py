"""fastokens keeps a large cache in each thread that calls it, so those are few and short-lived."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import fastokens
import pytest

from budget.counting import ChatTokenizer
from budget.counting.threads import THREAD_CHARACTERS, RenewedThreads
from gateway.config import ModelConfig
from gateway.models.tokenizers import Tokenizers
from gateway.tenants.cpu import FairExecutor
from tests.support.models import model_folder


@pytest.fixture
def encoding(monkeypatch):
    """The threads that have encoded a text."""
    encoding, real = set(), fastokens.Tokenizer

    class Watched:
        def __init__(self, definition):
            self._real = real.from_json_str(definition)

        def encode_batch_flat(self, texts):
            encoding.add(threading.current_thread())
            return self._real.encode_batch_flat(texts)

    Watched.from_json_str = Watched
    monkeypatch.setattr(fastokens, "Tokenizer", Watched)
    return encoding


@pytest.fixture
def first_thread_is_busy():
    started, ended = threading.Event(), threading.Event()
    with RenewedThreads(1) as pool:
        pool.submit(lambda: (started.set(), ended.wait()))
        started.wait()
        yield
        ended.set()


def test_few_threads_encode_however_many_count(encoding):
    tokenizer, together = ChatTokenizer.load(model_folder()), threading.Barrier(40)

    def count(words):
        together.wait()
        tokens = tokenizer.count(" word" * words)
        together.wait()
        return tokens

    with ThreadPoolExecutor(40) as threads:
        assert list(threads.map(count, range(40))) == list(range(40))
    assert 1 < len(encoding) <= 14


async def test_turns_that_are_counted_at_once_share_two_caches(encoding):
    tokenizer, executor = ChatTokenizer.load(model_folder()), FairExecutor()
    together = threading.Barrier(8)
    encoding.clear()

    def count(words):
        together.wait()
        return tokenizer.count(" word" * words)

    try:
        calls = [executor.in_thread(str(n), lambda n=n: count(n)) for n in range(1, 9)]
        assert await asyncio.gather(*calls) == list(range(1, 9))
        assert encoding
        assert sum(thread.is_alive() for thread in encoding) <= 2
    finally:
        executor.close()


@pytest.mark.usefixtures("first_thread_is_busy")
@pytest.mark.parametrize("words", [[100_000], range(300)], ids=["long", "many"])
async def test_a_call_with_much_new_text_leaves_the_common_thread_to_others(encoding, words):
    tokenizer, executor = ChatTokenizer.load(model_folder()), FairExecutor()

    def count():
        tokenizer.count("first")
        shared = set(encoding)
        assert [tokenizer.count(" word" * n) for n in words] == list(words)
        return encoding - shared

    try:
        assert await executor.in_thread("red", count)
    finally:
        executor.close()


@pytest.mark.usefixtures("first_thread_is_busy")
async def test_an_idle_thread_keeps_no_cache_of_its_own(encoding):
    tokenizer, executor = ChatTokenizer.load(model_folder()), FairExecutor()

    def count():
        tokenizer.count(" word" * 30_000)
        return threading.current_thread()

    try:
        thread = await executor.in_thread("red", count)
        assert thread in encoding
        assert not thread.is_alive()
    finally:
        executor.close()


async def test_loading_a_tokenizer_leaves_no_cache(encoding):
    await Tokenizers().load(str(model_folder()), ModelConfig())
    assert encoding
    for thread in encoding:
        thread.join(30)
        assert not thread.is_alive()


async def test_calls_in_a_row_keep_one_cache_until_it_has_grown(encoding):
    tokenizer, executor = ChatTokenizer.load(model_folder()), FairExecutor()

    async def counted(*texts):
        encoding.clear()
        await executor.in_thread("red", lambda: list(map(tokenizer.count, texts)))
        (thread,) = encoding
        return thread

    try:
        assert not (await counted("word " * THREAD_CHARACTERS)).is_alive()
        first = await counted(*(f"name{number}" for number in range(300)))
        assert await counted("more") is first
    finally:
        executor.close()
