"""fastokens keeps a large cache in each thread that calls it, so those are few and short-lived."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import fastokens

from budget.counting import ChatTokenizer
from gateway.tenants.cpu import FairExecutor
from tests.support.models import model_folder


def test_few_threads_encode_however_many_count(monkeypatch):
    encoding, real = set(), fastokens.Tokenizer

    class Watched:
        def __init__(self, definition):
            self._real = real.from_json_str(definition)

        def encode_batch_flat(self, texts):
            encoding.add(threading.current_thread())
            return self._real.encode_batch_flat(texts)

    Watched.from_json_str = Watched
    monkeypatch.setattr(fastokens, "Tokenizer", Watched)
    tokenizer, together = ChatTokenizer.load(model_folder()), threading.Barrier(40)

    def count(words):
        together.wait()
        tokens = tokenizer.count(" word" * words)
        together.wait()
        return tokens

    with ThreadPoolExecutor(40) as threads:
        assert list(threads.map(count, range(40))) == list(range(40))
    assert 1 < len(encoding) <= 13


async def test_a_thread_that_has_worked_long_ends():
    def work(seconds):
        while time.thread_time() < seconds:
            pass
        return threading.current_thread()

    executor = FairExecutor()
    try:
        assert (await executor.in_thread("red", lambda: work(0))).is_alive()
        assert not (await executor.in_thread("red", lambda: work(0.15))).is_alive()
        assert (await executor.in_thread("red", lambda: work(0))).is_alive()
    finally:
        executor.close()
