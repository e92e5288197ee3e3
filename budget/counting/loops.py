"""Finds a template's loops over messages in which a pass depends on its neighbours alone."""

from collections.abc import Iterator
from dataclasses import dataclass

from jinja2 import nodes

from budget.counting.content_format import names_for_messages

REACH = 1
"""A pass may read this many messages before its own, and as many after."""
_LOOP_FIELDS = frozenset({"index", "index0", "first", "last", "previtem", "nextitem"})


@dataclass(frozen=True, slots=True)
class LocalLoop:
    node: nodes.For
    reads: tuple[str, ...]
    """Every outer variable that the body can read, by itself or through macros."""


def local_loops(tree: nodes.Template) -> list[LocalLoop]:
    """A loop that does anything which is not understood here is left out."""
    outermost = list(_outermost(tree.body))
    macros = {node.name: node for node in outermost if isinstance(node, nodes.Macro)}
    if len(macros) != len(list(tree.find_all(nodes.Macro))) or _compares_identity(tree):
        return []
    lists = names_for_messages(tree)
    found = []
    for node in outermost:
        if isinstance(node, nodes.For) and _writes_each_message(node, lists):
            reads = _with_macros(_body_reads(node), macros)
            if reads.isdisjoint({"loop", *lists}):
                found.append(LocalLoop(node, tuple(sorted(reads))))
    return found


def _outermost(body: list[nodes.Node]) -> Iterator[nodes.Node]:
    for node in body:
        if isinstance(node, nodes.If):
            yield from _outermost([*node.body, *node.elif_, *node.else_])
        else:
            yield node


def _compares_identity(tree: nodes.Template) -> bool:
    """Remembered state is equal to what was, and not the same object."""
    tests = (test for test in tree.find_all(nodes.Test) if test.name == "sameas")
    return any(not isinstance(other, nodes.Const) for test in tests for other in test.args)


def _writes_each_message(loop: nodes.For, lists: set[str]) -> bool:
    match loop.iter:
        case (
            nodes.Name(name=name)
            | nodes.Getitem(node=nodes.Name(name=name), arg=nodes.Slice(step=None))
        ):
            plain = not (loop.test or loop.recursive or loop.else_)
            return plain and name in lists and loop.find(nodes.Output) is not None
    return False


def _body_reads(loop: nodes.For) -> set[str]:
    """Holds `loop`, or the list's own name, only if the body looks past its neighbours."""
    stored = {name.name for name in loop.find_all(nodes.Name) if name.ctx != "load"}
    own = loop.iter.name if isinstance(loop.iter, nodes.Name) else None
    return {name for node in loop.body for name in _reads(node, None if own in stored else own)}


def _reads(node: nodes.Node, items: str | None) -> Iterator[str]:
    """`items` names the list that `loop` is running over."""
    match node:
        case nodes.Getattr(node=nodes.Name(name="loop"), attr=field) if field in _LOOP_FIELDS:
            pass
        case nodes.Getitem(node=nodes.Name(name=name), arg=at) if name == items and _is_near(at):
            pass
        case nodes.Name(name=name) | nodes.NSRef(name=name):
            yield name
        case nodes.For():  # inside its body, `loop` is that loop's
            yield from (n for inner in node.body for n in _reads(inner, None) if n != "loop")
            for outer in node.iter_child_nodes(exclude=("body",)):
                yield from _reads(outer, items)
        case _:
            for child in node.iter_child_nodes():
                yield from _reads(child, items)


def _is_near(index: nodes.Node) -> bool:
    match index:
        case nodes.Getattr(node=nodes.Name(name="loop"), attr="index0" | "index"):
            return True
        case nodes.Add(left=base, right=step) | nodes.Sub(left=base, right=step):
            own = nodes.Getattr(nodes.Name("loop", "load"), "index0", "load")
            return base == own and step == nodes.Const(REACH)
    return False


def _with_macros(names: set[str], macros: dict[str, nodes.Macro]) -> set[str]:
    followed: set[str] = set()
    while called := names.intersection(macros) - followed:
        followed |= called
        for macro in map(macros.__getitem__, called):
            own = {parameter.name for parameter in macro.args}
            names |= {name for node in macro.body for name in _reads(node, None)} - own
            names |= {name for node in macro.defaults for name in _reads(node, None)}
    return names
