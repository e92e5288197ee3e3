"""The Jinja sandbox of transformers, with short cuts for plain data.

The sandbox vets every attribute and call, and that is most of the time a render takes. Reading a
dictionary's key needs no vetting, and the verdict on a built-in type's attribute never changes.
Everything else still takes the sandbox's own path.
"""

import json
from collections.abc import Callable, Iterable
from types import BuiltinMethodType
from typing import Any

from jinja2 import nodes
from jinja2.compiler import CodeGenerator, Frame, optimizeconst
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import SandboxedEnvironment
from jinja2.utils import Namespace
from xxhash import xxh3_64_hexdigest

from budget.counting.loops import local_loops

# `"...".format` can walk attributes, so the sandbox hands out a wrapper in its place.
_WRAPPED = ("format", "format_map")
STRETCHES = "the stretches"  # no template can spell this name


def environment() -> SandboxedEnvironment:
    from transformers.utils.chat_template_utils import _compile_jinja_template

    strict: SandboxedEnvironment = _compile_jinja_template("").environment
    quick = strict.overlay()
    quick.code_generator_class = _Compiler
    quick.filters = strict.filters | {"tojson": _tojson(strict.filters["tojson"])}
    vars(quick).update(getattr=_getattr(strict), call=_call(strict))
    return quick


class _InlineKeys(CodeGenerator):
    """Compiles `message.role` and `message["role"]` to plain dictionary reads."""

    @optimizeconst
    def visit_Getattr(self, node: nodes.Getattr, frame: Frame) -> None:
        self._read(node.node, node.attr, "getattr", frame)

    @optimizeconst
    def visit_Getitem(self, node: nodes.Getitem, frame: Frame) -> None:
        if isinstance(node.arg, nodes.Const) and isinstance(node.arg.value, str):
            self._read(node.node, node.arg.value, "getitem", frame)
        else:
            super().visit_Getitem(node, frame)

    def _read(self, owner: nodes.Expr, key: str, lookup: str, frame: Frame) -> None:
        if hasattr(dict, key):  # such as `items`, which may mean the method
            self.write(f"environment.{lookup}(")
            self.visit(owner, frame)
            self.write(f", {key!r})")
            return
        held = self.temporary_identifier()
        missing = f"undefined(None, {held}, {key!r})"
        self.write(f"(({held}[{key!r}] if {key!r} in {held} else {missing}) if type({held} := ")
        self.visit(owner, frame)
        self.write(f") is dict else environment.{lookup}({held}, {key!r}))")


class _Compiler(_InlineKeys):
    """Also lets the `Stretches` of a render skip passes of the template's local loops."""

    def visit_Template(self, node: nodes.Template, frame: Frame | None = None) -> None:
        self._loops = {id(loop.node.body): loop for loop in local_loops(node)}
        self._template_name = xxh3_64_hexdigest(repr(node).encode())
        super().visit_Template(node, frame)

    def visit_For(self, node: nodes.For, frame: Frame) -> None:
        if loop := self._loops.get(id(node.body)):
            name = f"{self._template_name} {self.temporary_identifier()}"
            refs = (f"{n!r}: {frame.symbols.find_ref(n) or f'resolve({n!r})'}" for n in loop.reads)
            self.writeline(f"if (stretches := context.get({STRETCHES!r})): ")
            self.write(f"stretches.begin({name!r}, ")
            self.visit(node.iter, frame)
            self.write(f", {{{', '.join(refs)}}}, environment.globals)")
        super().visit_For(node, frame)

    def blockvisit(self, nodes: Iterable[nodes.Node], frame: Frame) -> None:
        if id(nodes) in self._loops:
            self.writeline("if stretches and stretches.skips(): continue")
        super().blockvisit(nodes, frame)


def _tojson(general: Callable[..., str]) -> Callable[..., str]:
    """Without options, spares `json.dumps` the building of an encoder for each call."""
    encode = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode

    def tojson(x: Any, *args: Any, **options: Any) -> str:
        return general(x, *args, **options) if args or options else encode(x)

    return tojson


def _getattr(strict: SandboxedEnvironment) -> Callable[[Any, str], Any]:
    samples: tuple[object, ...] = ("", [], {}, LoopContext((), strict.undefined))
    safe = {
        type(sample): {
            name
            for name in dir(sample)
            if name not in _WRAPPED and strict.is_safe_attribute(sample, name, None)
        }
        for sample in samples
    }

    def read(owner: Any, name: str) -> Any:
        kind = type(owner)
        if name in safe.get(kind, ()):
            return getattr(owner, name)
        if issubclass(kind, Namespace) and name[0] != "_":
            value = getattr(owner, name, read)
            if not callable(value):
                return value
        return strict.getattr(owner, name)

    return read


def _call(strict: SandboxedEnvironment) -> Callable[..., Any]:
    def call(
        context: Context,
        target: Any,
        /,
        *args: Any,
        _loop_vars: Any = None,
        _block_vars: Any = None,
        **kwargs: Any,
    ) -> Any:
        if type(target) is BuiltinMethodType:  # already vetted, when it was read
            return target(*args, **kwargs)
        scopes = {"_loop_vars": _loop_vars, "_block_vars": _block_vars}
        return strict.call(context, target, *args, **scopes, **kwargs)

    return call
