"""Real tokenizers for tests, under their own chat templates or those of other model families."""

import os
import shutil
import tempfile
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

from huggingface_hub import hf_hub_download

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOLLM3 = "HuggingFaceTB/SmolLM3-3B"
GRANITE = "ibm-granite/granite-3.3-2b-instruct"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "warmgate-tests"


def template_path(name):
    """One of the chat templates that the `trl` package ships, such as `qwen2_5` or `gemma3`."""
    return Path(distribution("trl").locate_file(f"trl/chat_templates/{name}.jinja"))


def revision(model):
    """The commit whose files the hub serves. A mirror's listing may name one that it lacks."""
    return Path(hf_hub_download(model, "config.json")).parent.name


@cache
def model_folder(template="qwen2_5", tokenizer=SMOLLM2):
    """A folder that loads like a model. Qwen's template renders tools, calls and results."""
    folder = CACHE / "models" / f"{tokenizer.split('/')[1]}--{template}"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=folder.parent))
        for name in ("config.json", "tokenizer.json", "tokenizer_config.json"):
            shutil.copy(hf_hub_download(tokenizer, name), draft / name)
        shutil.copy(template_path(template), draft / "chat_template.jinja")
        try:
            draft.rename(folder)
        except OSError:
            shutil.rmtree(draft)
            assert folder.exists()  # another test process made it first
    return str(folder)
