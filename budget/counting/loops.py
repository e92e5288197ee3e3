"""A template's loop over the messages can go on from where it stood in an earlier request.

The passes of a loop depend on the messages that they read, and on the variables that the loop began
with. They leave their text, and what they wrote to namespaces. So while those messages and
variables stay the same, the passes can be skipped. A template that rewrites earlier messages does
so by a variable, such as the index of the last question, or by reading ahead, and both are seen.
"""

import marshal
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from jinja2 import Template, Undefined, nodes
from jinja2.runtime import LoopContext, Macro
from jinja2.utils import Namespace
from xxhash import xxh3_128_digest

from budget.counting.pieces import SplitText
from budget.counting.tracked import Reads, TrackedMessages, start_of
from budget.history import SECRET_SEED

_LOOPS = "_warmgate_loops"
_PURE_FUNCTIONS = ("dict", "namespace", "raise_exception", "range")
_MARSHAL_VERSION = 2  # a later one writes equal values differently, by their reference counts
_SAVED_MESSAGES = 4
"""A loop is saved at each of this many messages before the newest turn, as it may read ahead."""


@dataclass(frozen=True, slots=True)
class SavedLoop:
    """A saved loop is about to take the message at `index`."""

    variables: bytes
    """The loop began with the variables that have this digest."""
    index: int
    namespaces: bytes
    text: SplitText


class Loops:
    """The loops of one render, which is given and leaves `saved` loops, each under its number.

    A saved loop has read only the first `settled` messages.
    """

    def __init__(
        self,
        reads: Reads,
        settled: int,
        saved: Mapping[int, SavedLoop],
        extend: Callable[[SplitText, str], SplitText],
    ) -> None:
        self.saved: dict[int, SavedLoop] = {}
        self.texts: list[str | SplitText] = []
        """These make up the prompt."""
        self.reads, self.settled = reads, settled
        self._earlier, self._extend = saved, extend
        self.output: list[str] = []
        self._globals: Mapping[str, Any] = {}
        self._running: list[_Loop] = []
        self.current: _Loop | None = None

    def render(self, template: Template, scope: Mapping[str, Any]) -> None:
        self._globals, output = template.globals, self.output
        messages = TrackedMessages(self.reads)
        for written in template.generate({**scope, "messages": messages, _LOOPS: self}):
            output.append(written)  # the loops read its length meanwhile
        done = 0
        for loop in self._running:
            if loop.place:
                index, namespaces, outputs = loop.place
                text = self._extend(loop.skipped_text, "".join(output[loop.first_output : outputs]))
                self.saved[loop.number] = SavedLoop(loop.variables, index, namespaces, text)
                self.texts += "".join(output[done : loop.first_output]), text
                done = outputs
        self.texts.append("".join(output[done:]))

    def enter(self, number: int, items: object, variables: Mapping[str, object]) -> object:
        """Returns what a loop is to iterate over, in place of `items`."""
        self.current = None
        if type(items) is not TrackedMessages:
            return items
        try:
            digest = self._digest(start_of(items), variables)
        except ValueError:  # a value that is no plain data, such as a generator or the clock
            return items
        namespaces = [_fields(v) for v in variables.values() if isinstance(v, Namespace)]
        self.current = loop = _Loop(self, number, digest, start_of(items), namespaces)
        self._running.append(loop)
        self.reads.reach = 0  # earlier reads act on this loop only through its variables
        if (earlier := self._earlier.get(number)) and earlier.variables == digest:
            loop.restore(earlier)
        return loop

    def _digest(self, start: int, variables: Mapping[str, object]) -> bytes:
        described: list[Any] = [start]
        identities = list(map(id, variables.values()))
        for name, value in variables.items():
            if isinstance(value, Namespace):
                described.append(("namespace", identities.index(id(value)), _fields(value)))
            elif type(value) is TrackedMessages:
                described.append(("messages", start_of(value)))
            elif type(value) is Macro:
                described.append(("macro", value.name))
            elif type(value) is Undefined or (
                name in _PURE_FUNCTIONS and value is self._globals[name]
            ):
                described.append((type(value).__name__,))
            else:
                described.append(("data", value))
        return xxh3_128_digest(marshal.dumps(described, _MARSHAL_VERSION), SECRET_SEED)


class _Loop:
    """One run of a loop, which iterates over this object."""

    def __init__(
        self, loops: Loops, number: int, variables: bytes, start: int, namespaces: list[Any]
    ) -> None:
        self.number, self.variables = number, variables
        self.first_output = len(loops.output)
        self.skipped_text = SplitText()
        self.place: tuple[int, bytes, int] | None = None
        """The loop is saved with this index and these namespaces, after this many outputs."""
        self._reads, self._settled, self._output = loops.reads, loops.settled, loops.output
        self._start, self._namespaces = start, namespaces
        self._first = start
        self._is_resuming = False

    def restore(self, saved: SavedLoop) -> None:
        for fields, values in zip(self._namespaces, marshal.loads(saved.namespaces), strict=True):
            fields.update(values)
        self.skipped_text = saved.text
        self.place = saved.index, saved.namespaces, self.first_output
        # The loop takes and skips the message before, which so becomes its `previtem`.
        self._first, self._is_resuming = saved.index - 1, True

    def __iter__(self) -> Iterator[object]:
        return self._reads.messages(self._first)

    def __len__(self) -> int:
        return self._reads.length(self._start)

    def skips(self, loop: LoopContext) -> bool:
        """Begins a pass of the loop, and returns whether to skip it."""
        if self._is_resuming:
            loop.index0, self._is_resuming = self._first - self._start, False
            return True
        index, settled = self._start + loop.index0, self._settled
        if index >= settled - _SAVED_MESSAGES and loop.index0 and self._reads.reach <= settled:
            try:
                namespaces = marshal.dumps(self._namespaces, _MARSHAL_VERSION)
            except ValueError:
                return False
            self.place = index, namespaces, len(self._output)
        return False


def _fields(namespace: Namespace) -> dict[str, Any]:
    fields: dict[str, Any] = namespace._Namespace__attrs  # Jinja lets only this name through
    return fields


def _enter(loops: Loops, number: int, items: object, variables: Mapping[str, object]) -> object:
    return loops.enter(number, items, variables)


def _skips(loops: Loops, loop: LoopContext) -> bool:
    return loops.current is not None and loops.current.skips(loop)


HOOKS = {"enter_loop": _enter, "skips_pass": _skips}
"""A template with loop hooks needs these filters."""


def with_loop_hooks(tree: nodes.Template) -> bool:
    """Makes the outermost loops report to a `Loops`, and returns whether there are any."""
    statements = list(_outermost(tree.body))
    macros = list(tree.find_all(nodes.Macro))
    outermost_names = {s.name for s in statements if isinstance(s, nodes.Macro)}
    if len(outermost_names) < len(macros) or any(map(_has_hidden_state, tree.find_all(nodes.Node))):
        return False
    in_macros = {name for macro in macros for name in _names(macro)}
    hooked = False
    for number, loop in enumerate(statements):
        if not isinstance(loop, nodes.For) or loop.test or loop.else_ or loop.recursive:
            continue
        names = in_macros.union(*map(_names, loop.body))
        # Jinja looks a variable up otherwise if it is named before its first assignment.
        if not any(names & _assigned(statement) for statement in statements[number:]):
            _hook(loop, number, sorted(names))
            hooked = True
    return hooked


def _hook(loop: nodes.For, number: int, names: list[str]) -> None:
    def call(hook: str, *arguments: nodes.Node) -> nodes.Expr:
        return nodes.Filter(nodes.Name(_LOOPS, "load"), hook, list(arguments), [], None, None)

    pairs = [nodes.Pair(nodes.Const(name), nodes.Name(name, "load")) for name in names]
    loop.iter = call("enter_loop", nodes.Const(number), loop.iter, nodes.Dict(pairs))
    skips = call("skips_pass", nodes.Name("loop", "load"))
    loop.body.insert(0, nodes.If(skips, [nodes.Continue()], [], []))
    loop.set_lineno(loop.lineno)


def _outermost(body: list[nodes.Node]) -> Iterator[nodes.Node]:
    """Yields the statements that run at most once and write straight to the output, in order."""
    for statement in body:
        if isinstance(statement, nodes.If):
            yield from _outermost([*statement.body, *statement.elif_, *statement.else_])
        else:
            yield statement


def _has_hidden_state(node: nodes.Node) -> bool:
    """Returns whether a node depends on more than the values of variables."""
    if isinstance(node, nodes.Test) and node.name == "sameas":
        return not all(isinstance(argument, nodes.Const) for argument in node.args)
    return isinstance(node, nodes.Block) or getattr(node, "attr", "") == "changed"


def _names(node: nodes.Node) -> set[str]:
    found: Iterator[nodes.Name | nodes.NSRef] = node.find_all((nodes.Name, nodes.NSRef))
    return {named.name for named in found}


def _assigned(statement: nodes.Node) -> set[str]:
    if not isinstance(statement, nodes.Assign | nodes.AssignBlock):
        return set()
    return {name.name for name in statement.find_all(nodes.Name) if name.ctx == "store"}
