"""Every short cut gives the ids that transformers gives."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from budget.counting import ChatTokenizer
from gateway.simulator import conversations
from tests.budget.counting.shapes import chat, say
from tests.support.models import GRANITE, SMOLLM3, model_folder

MARKS = ("<|im_start|>", "<|im_end|>", "<|im_", "|>", "<|end_of_text|>", "<|start_of_role|>")
BITS = (*MARKS, "<think>", "</think>", " ", "  ", "\n", "\r\n", "\t", "'s", "'LL", "1234", "word")
texts = st.lists(st.sampled_from(BITS) | st.text(max_size=6), max_size=12).map("".join)


@pytest.fixture(scope="module", params=["qwen3", SMOLLM3, GRANITE])
def pair(request):
    source = request.param if "/" in request.param else model_folder(request.param)
    return ChatTokenizer.load(source), AutoTokenizer.from_pretrained(source)


@given(st.lists(texts, min_size=1, max_size=6), st.none() | texts)
def test_a_growing_conversation_has_the_reference_ids(pair, contents, system):
    tokenizer, reference = pair
    messages = [] if system is None else [say("system", system)]
    for index, content in enumerate(contents):
        messages.append(say(("user", "assistant")[index % 2], content))
        expected = reference.apply_chat_template(messages, add_generation_prompt=True)
        assert tokenizer.prompt(chat(*messages)).ids.tolist() == expected["input_ids"]


@example("a\x04b \U00040000", False)  # bytes that some vocabularies lack
@given(texts, st.booleans())
def test_a_text_has_the_reference_ids(pair, text, framed):
    tokenizer, reference = pair
    expected = reference.encode(text, add_special_tokens=framed)
    assert tokenizer.encode(text, framed).tolist() == expected
    assert tokenizer.count(text) == len(reference.encode(text, add_special_tokens=False))


def test_the_fast_encoder_is_the_default(pair):
    assert pair[0].fast


def test_threads_and_salts_change_no_ids(qwen):
    requests = list(next(conversations(turns=8)).requests()) * 4
    expected = [qwen.prompt(request) for request in requests]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(qwen.scoped("tenant").prompt, requests)) == expected
