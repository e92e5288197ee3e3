import pytest

from budget.counting import ChatTokenizer
from tests.support.models import model_folder


@pytest.fixture(scope="package")
def qwen():
    """Renders tools, calls and the reasoning of the current turn, and takes content as a string."""
    return ChatTokenizer.load(model_folder("qwen3"), media_tokens=300)


@pytest.fixture(scope="package")
def reference():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(model_folder("qwen3"))


@pytest.fixture(scope="package")
def shown(qwen, reference):
    """The text of the prompt that a request becomes."""
    return lambda request: reference.decode(qwen.prompt(request).ids.tolist())
