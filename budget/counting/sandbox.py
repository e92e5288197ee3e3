"""The Jinja sandbox in which chat templates run."""

from jinja2 import Environment


def environment() -> Environment:
    from transformers.utils.chat_template_utils import _compile_jinja_template

    sandbox: Environment = _compile_jinja_template("").environment.overlay()
    return sandbox
