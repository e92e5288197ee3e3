import json
import shutil
from pathlib import Path

import pytest

from budget.counting import ChatTokenizer
from budget.errors import TemplateError, TokenizerError
from tests.budget.counting.shapes import SHAPES, USER, chat, say
from tests.support.models import model_folder


@pytest.fixture
def folder(tmp_path):
    return Path(shutil.copytree(model_folder("qwen3"), tmp_path / "model"))


def test_truncation_in_the_tokenizers_file_is_ignored(folder, qwen):
    definition = json.loads((folder / "tokenizer.json").read_bytes())
    limit = {"direction": "Right", "max_length": 64, "strategy": "LongestFirst", "stride": 0}
    (folder / "tokenizer.json").write_text(json.dumps(definition | {"truncation": limit}))
    request = chat(say("user", "word " * 3000))
    assert ChatTokenizer.load(str(folder)).prompt(request) == qwen.prompt(request)


def test_default_kwargs_yield_to_the_request(folder, qwen):
    tokenizer = ChatTokenizer.load(str(folder), template_kwargs={"enable_thinking": False})
    assert tokenizer.prompt(chat(USER)) == qwen.prompt(SHAPES["reasoning_effort none"])
    assert tokenizer.prompt(SHAPES["reasoning_effort high"]) == qwen.prompt(chat(USER))


def test_a_template_cannot_leave_its_sandbox(folder):
    escapes = ["messages[0].__class__.__mro__", "messages.append(1)", "messages[0].pop('role')"]
    branches = [
        f"{{% if n == {n} %}}{{{{ {code} }}}}{{% endif %}}" for n, code in enumerate(escapes)
    ]
    tokenizer = ChatTokenizer.load(str(folder), chat_template="".join(branches))
    for n in range(len(escapes)):
        with pytest.raises(TemplateError, match="SecurityError"):
            tokenizer.prompt(chat(USER, chat_template_kwargs={"n": n}))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (shutil.rmtree, "no such folder"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "Cannot load the tokenizer"),
        (lambda folder: (folder / "tokenizer.json").write_text("{"), "Cannot load the tokenizer"),
        (lambda folder: (folder / "chat_template.jinja").write_text("\n{% if %}"), "line 2"),
    ],
)
def test_a_damaged_folder_is_a_clear_error(folder, damage, cause):
    damage(folder)
    with pytest.raises(TokenizerError, match=cause):
        ChatTokenizer.load(str(folder))
