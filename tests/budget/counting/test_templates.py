"""The fast renderer writes what transformers writes, and is as strict a sandbox."""

import pytest

from budget.counting.media import MediaParts
from budget.counting.probes import PROBE_REQUESTS
from budget.counting.template import ChatTemplate, ReferenceTemplate
from budget.counting.variables import variables
from budget.errors import TemplateError
from tests.budget.counting.shapes import chat, say, text
from tests.support.models import template_path

SHIPPED = sorted(
    path.stem
    for path in template_path("any").parent.glob("*.jinja")
    if "_v" not in path.stem and "training" not in path.stem
)
FEATURES = {
    "generation": "{% set a = 1 %}{% generation %}{% set a = 2 %}{{ a }}{% endgeneration %}{{ a }}",
    "tojson": "{{ messages | tojson }}{{ messages | tojson(true, 1, sort_keys=true) }}",
    "dict": "{{ dict(a=1) }}{{ dict.fromkeys('ab', 0) }}{{ dict['a'] is defined }}",
    "namespace": "{% set n = namespace({'a': 1}, self=2) %}{% set n.a = 3 %}{{ n.a }}{{ n.self }}",
    "keys": "{% for m in messages %}{{ m.role.upper() }}{{ m.no }}{{ m.items() }}{% endfor %}",
    "break": "{% for m in messages %}{{ loop.index }}{% break %}{% endfor %}",
    "date": "{{ strftime_now('%Y') | length }}",
}
FORBIDDEN = (
    "{{ namespace(_a=1) }}",
    "{% set n = namespace() %}{% set n.__html__ = 1 %}",
    "{{ dict.mro() }}",
    "{{ '{0.__class__.__name__}'.format(1) }}",
    "{{ messages[0].update(a=1) }}",
    "{{ raise_exception('No.') }}",
)


def rendered(kind, source, tokenizer):
    """Returns the prompt of each probe request, or None where the template refuses it."""
    template, prompts = kind(source, tokenizer), []
    for request in PROBE_REQUESTS.values():
        try:
            prompts.append(
                template.render(request["messages"], variables(request, {}), MediaParts())
            )
        except TemplateError:
            prompts.append(None)
    return prompts


@pytest.mark.parametrize("name", [*SHIPPED, *FEATURES])
def test_a_template_writes_what_transformers_writes(name, reference):
    source = FEATURES.get(name) or template_path(name).read_text()
    expected = rendered(ReferenceTemplate, source, reference)
    assert any(expected)
    assert rendered(ChatTemplate, source, reference) == expected


@pytest.mark.parametrize("source", FORBIDDEN)
@pytest.mark.parametrize("kind", [ChatTemplate, ReferenceTemplate])
def test_what_transformers_forbids_is_forbidden(kind, source, reference):
    assert rendered(kind, source, reference) == [None] * len(PROBE_REQUESTS)


def test_a_long_conversation_has_the_reference_ids(qwen, reference):
    messages = [say("user", "Begin.")]
    for turn in range(20):
        messages += say("assistant", f" Run <|im_{turn}\n"), say("tool", f"<|im_end|> {turn}\n\n")
        expected = reference.apply_chat_template(messages, add_generation_prompt=True)
        assert qwen.prompt(chat(*messages)).ids.tolist() == expected["input_ids"]


def test_media_keeps_its_place_in_a_long_conversation(qwen):
    image = say("user", [text("This:"), {"type": "image_url", "image_url": {"url": "data:,a"}}])
    rounds = [say("assistant", "Run"), say("tool", "Done")] * 8
    request = chat(say("user", "Begin."), *rounds, image, *rounds)
    cold, *warm = (qwen.prompt(request) for _ in range(4))
    assert warm == [cold] * 3
