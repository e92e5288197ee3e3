"""A template gets content as a list of parts if it loops over it, judged as vLLM judges it."""

from jinja2 import nodes


def loops_over_content(tree: nodes.Template) -> bool:
    lists = _names_for_messages(tree)
    loops = list(tree.find_all(nodes.For))
    contents = {(_path(loop.target), "content") for loop in loops if _source(loop.iter) in lists}
    if any(_field(loop.iter) in contents for loop in loops):
        return True

    in_macros = set()
    for macro in tree.find_all(nodes.Macro):
        given_content = {
            name for name, value in _arguments(tree, macro) if _field(value) in contents
        }
        for loop in macro.find_all(nodes.For):
            in_macros.add(id(loop))
            if _path(loop.iter) in given_content:
                return True
    return any(id(loop) not in in_macros and _path(loop.iter) == "content" for loop in loops)


def _names_for_messages(tree: nodes.Template) -> set[str]:
    """Returns `messages`, and every variable or namespace field that is set from it."""
    assigned = []
    for assignment in tree.find_all(nodes.Assign):
        target, value = _path(assignment.target), assignment.node
        assigned.append((target, _source(value)))
        if isinstance(value, nodes.Call) and _path(value.node) == "namespace":
            assigned += [(f"{target}.{field.key}", _source(field.value)) for field in value.kwargs]
    names = {"messages"}
    while more := {target for target, source in assigned if target and source in names} - names:
        names |= more
    return names


def _arguments(tree: nodes.Template, macro: nodes.Macro) -> list[tuple[str, nodes.Node]]:
    """Returns what each parameter of a macro is given, over all its calls."""
    names = [parameter.name for parameter in macro.args]
    given: list[tuple[str, nodes.Node]] = []
    for call in tree.find_all(nodes.Call):
        if _path(call.node) == macro.name:
            given += zip(names, call.args, strict=False)
            given += [(word.key, word.value) for word in call.kwargs if word.key in names]
    return given


def _path(node: nodes.Node) -> str:
    """Returns a variable's dotted name, and an empty string for any other expression."""
    match node:
        case nodes.Name(name=name):
            return name
        case nodes.NSRef(name=name, attr=attr):
            return f"{name}.{attr}"
        case nodes.Getattr(node=owner, attr=attr) if _path(owner):
            return f"{_path(owner)}.{attr}"
    return ""


def _bare(node: nodes.Node) -> nodes.Node:
    """Returns an expression without the filters, tests and slices applied to it."""
    match node:
        case nodes.Filter(node=inner) | nodes.Test(node=inner) if inner is not None:
            return _bare(inner)
        case nodes.Getitem(node=owner, arg=nodes.Slice()):
            return _bare(owner)
    return node


def _source(node: nodes.Node) -> str:
    return _path(_bare(node))


def _field(node: nodes.Node) -> tuple[str, object] | None:
    match _bare(node):
        case (
            nodes.Getattr(node=owner, attr=key)
            | nodes.Getitem(node=owner, arg=nodes.Const(value=key))
        ) if _path(owner):
            return _path(owner), key
    return None
