"""The Jinja sandbox gives a chat template the same features as the one in transformers.

A sandbox checks every attribute and call, which is most of the time that a render takes. This one
skips the checks whose result is known in advance. `probes.py` compares the two at load.
"""

import json
from datetime import datetime
from types import BuiltinMethodType
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, nodes, pass_context
from jinja2.compiler import CodeGenerator, Frame
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

from budget.counting.checkpoints import on_checkpoint
from budget.counting.loops import HOOKS

# `"...".format` can walk attributes, so the sandbox hands out a wrapper in its place.
_WRAPPED = ("format", "format_map")
_DICT_ATTRIBUTES = frozenset(dir(dict))
_encode_json = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode


class _Compiler(CodeGenerator):
    """`message.role` compiles to a plain look-up, and asks the sandbox only if that cannot do."""

    def visit_Getattr(self, node: nodes.Getattr, frame: Frame) -> None:
        if node.attr in _DICT_ATTRIBUTES:
            super().visit_Getattr(node, frame)
        else:
            self._look_up(node.node, node.attr, "getattr", frame)

    def visit_Getitem(self, node: nodes.Getitem, frame: Frame) -> None:
        if isinstance(node.arg, nodes.Const) and isinstance(node.arg.value, str):
            self._look_up(node.node, node.arg.value, "getitem", frame)
        else:
            super().visit_Getitem(node, frame)

    def _look_up(self, holder: nodes.Expr, key: str, method: str, frame: Frame) -> None:
        self.write(f"(held[{key!r}] if type(held := ")
        self.visit(holder, frame)
        self.write(f") is dict and {key!r} in held else environment.{method}(held, {key!r}))")


class Sandbox(ImmutableSandboxedEnvironment):
    code_generator_class = _Compiler

    def __init__(self) -> None:
        super().__init__(
            trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, loopcontrols]
        )
        self.filters.update(HOOKS, tojson=_tojson, checkpoint=_checkpoint)
        self.globals.update(
            raise_exception=_raise_exception,
            strftime_now=lambda format: datetime.now().strftime(format),
            dict=_DictFactory(),
            namespace=_Namespace,
        )
        samples: tuple[object, ...] = ("", [], {}, LoopContext((), self.undefined))
        self._safe_attributes = {
            type(sample): {
                name
                for name in dir(sample)
                if name not in _WRAPPED and self.is_safe_attribute(sample, name, None)
            }
            for sample in samples
        }

    def with_checkpoints(self, tree: nodes.Template) -> Template:
        """Compiles a template that passes a checkpoint on each turn of its loops.

        An innermost loop is linear in the request, and needs none if a loop around it has one.
        """
        loops = list(tree.find_all(nodes.For))
        nested = {id(inner) for loop in loops for inner in loop.find_all(nodes.For)}
        for loop in loops:
            if id(loop) not in nested or loop.find(nodes.For):
                call = nodes.Filter(nodes.Const(None), "checkpoint", [], [], None, None)
                loop.body.insert(0, nodes.ExprStmt(call).set_lineno(loop.lineno))
        tree.set_environment(self)
        return self.from_string(tree)

    def getattr(self, obj: Any, attribute: str) -> Any:
        kind = type(obj)
        if kind is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(None, obj, attribute)
        if attribute in self._safe_attributes.get(kind, ()):
            return getattr(obj, attribute)
        if kind is _Namespace and attribute[0] != "_":
            value = getattr(obj, attribute, getattr)
            if not callable(value):
                return value
        return super().getattr(obj, attribute)

    def call(self, context: Context, target: Any, /, *args: Any, **kwargs: Any) -> Any:
        if type(target) is not BuiltinMethodType:
            return super().call(context, target, *args, **kwargs)
        # The method was checked when it was read. Jinja passes its scopes to every call.
        kwargs.pop("_loop_vars", None)
        kwargs.pop("_block_vars", None)
        return target(*args, **kwargs)


class _GenerationTag(Extension):
    """The `{% generation %}` tag marks assistant text for training, and changes no output."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), True), lineno=line)


class _DictFactory:
    """The factory stands for `dict`, so that a template never holds the type itself."""

    def __call__(self, *args: Any, **items: Any) -> dict[Any, Any]:
        return dict(*args, **items)

    def fromkeys(self, *args: Any) -> dict[Any, Any]:
        return dict.fromkeys(*args)


class _Namespace(Namespace):
    """A namespace refuses names with a leading underscore, which could reach into Python."""

    def __init__(self, /, *args: Any, **items: Any) -> None:
        Namespace.__init__(self, {_public(k): v for k, v in dict(*args, **items).items()})

    def __setitem__(self, name: str, value: Any) -> None:
        Namespace.__setitem__(self, _public(name), value)


def _public(name: str) -> str:
    if isinstance(name, str) and name.startswith("_"):
        raise SecurityError(f"A namespace cannot hold the name {name!r}.")
    return name


@pass_context  # or Jinja would call it once, while compiling
def _checkpoint(_context: Context, _value: None) -> None:
    on_checkpoint.get()(0)


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


def _tojson(
    x: Any,
    ensure_ascii: Any = False,
    indent: Any = None,
    separators: Any = None,
    sort_keys: Any = False,
) -> str:
    """Writes JSON without the HTML escapes of Jinja's own filter."""
    if not (ensure_ascii or sort_keys) and indent is None and separators is None:
        return _encode_json(x)  # `json.dumps` would build an encoder for each call
    return json.dumps(
        x, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )
