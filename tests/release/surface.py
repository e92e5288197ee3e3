"""Reads the public surface as a user meets it, in the form that `surface.yaml` has."""

import inspect
import io
import json
import os
import re
import runpy
import sys
from contextlib import redirect_stdout
from pathlib import Path
from unittest.mock import patch

import yaml

import budget

FROZEN = Path(__file__).with_name("surface.yaml")
ROOT = Path(__file__).parents[2]
METHODS = ("fit", "prepare_context")


def missing(frozen, found, path=""):
    """The paths of all that is frozen and not found. Whatever else is found is an addition."""
    if isinstance(frozen, dict):
        found = found if isinstance(found, dict) else {}
        return [
            gone
            for key, value in frozen.items()
            for gone in (
                missing(value, found[key], f"{path}/{key}") if key in found else [f"{path}/{key}"]
            )
        ]
    if isinstance(frozen, list):
        return [f"{path}: {item}" for item in frozen if item not in (found or ())]
    return [] if frozen == found else [f"{path}: {frozen!r} became {found!r}"]


def keys(*documents):
    """The keys of JSON documents, listed under the path of their object. `[]` is a list's item."""
    found = {}

    def visit(value, path):
        if isinstance(value, list):
            for item in value:
                visit(item, f"{path}[]")
        elif isinstance(value, dict) and value:
            found[path or "."] = sorted({*found.get(path or ".", ()), *value})
            for key, item in value.items():
                visit(item, f"{path}.{key}")

    for document in documents:
        visit(document, "")
    return found


def warmgate(*arguments):
    """What `python -m gateway` prints. It runs in this process, since a new one takes seconds."""
    with (
        patch.object(sys, "argv", ["warmgate", *map(str, arguments)]),
        patch.dict(os.environ, COLUMNS="1000"),
        redirect_stdout(io.StringIO()) as printed,
    ):
        try:
            runpy.run_module("gateway", run_name="__main__")
        except SystemExit as end:
            assert not end.code, f"warmgate {arguments[0]} exited with {end.code}"
    return re.sub(r"\x1b\[[\d;]*m", "", printed.getvalue())


def commands():
    """Each command's arguments and required flags, and its flags with their defaults."""
    listed = warmgate("--help").partition("Commands")[2]
    return {name: _command(name) for name in re.findall(r"^│ (\w+)", listed, re.MULTILINE)}


def _command(name):
    page = warmgate(name, "--help")
    required = re.findall(r"\w+", re.search(r"\[OPTIONS\](.*)", page)[1].lower())
    flags = []
    for flag, text in re.findall(r"^│[ *]+(--[\w-]+)(.*)", page, re.MULTILINE):
        flags.append(flag)
        # A default of several words is a description, and may be reworded.
        flags += [
            f"{flag}={value}" for value in re.findall(r"\[default: \(?([^\s)\]]+)\)?\]", text)
        ]
        required += [flag] * ("[required]" in text)
    return {"arguments": " ".join(required), "flags": flags}


def config():
    """Each key of the config file, with its types or its named values. `*` is the user's name."""
    return _schema_keys(json.loads(warmgate("schema")))


def chart_values():
    schema = json.loads((ROOT / "k8s/chart/values.schema.json").read_text())
    del schema["properties"]["config"]
    return _schema_keys(schema)


def alerts():
    rules = yaml.safe_load((ROOT / "k8s/chart/monitoring/alerts.yaml").read_text())
    return [rule["alert"] for group in rules["spec"]["groups"] for rule in group["rules"]]


def _schema_keys(schema):
    found = {}

    def visit(node, path):
        if "$ref" in node:
            node = schema["$defs"][node["$ref"].rpartition("/")[2]]
        for choice in node.get("anyOf", ()):
            visit(choice, path)
        if path and "type" in node:
            types = node["type"] if isinstance(node["type"], list) else [node["type"]]
            found.setdefault(path[1:], []).extend([*types, *node.get("enum", ())])
        for key, child in node.get("properties", {}).items():
            visit(child, f"{path}.{key}")
        for child in (
            node.get("additionalProperties"),
            *node.get("patternProperties", {}).values(),
        ):
            if isinstance(child, dict):
                visit(child, f"{path}.*")
        if "items" in node:
            visit(node["items"], f"{path}[]")

    visit(schema, "")
    return found


def library():
    """The public names, the errors' base classes, and the signatures that programs call."""
    public = {name: getattr(budget, name) for name in budget.__all__}
    errors = {name: kind for name, kind in public.items() if _is_error(kind)}
    called = {"TokenBudgetManager": budget.TokenBudgetManager}
    called |= {name: getattr(budget.TokenBudgetManager, name) for name in METHODS}
    return {
        "names": list(public),
        "pools": {pool.name: pool.value for pool in budget.Pool},
        "bases": {
            name: [base.__name__ for base in kind.__mro__[1:-2]] for name, kind in errors.items()
        },
        "signatures": {name: _signature(function) for name, function in called.items()},
    }


def _is_error(value):
    return isinstance(value, type) and issubclass(value, Exception)


def _signature(function):
    """`required` is one text, so that a new parameter passes only if it has a default."""
    found, required = {}, []
    for place, given in enumerate(inspect.signature(function).parameters.values()):
        how = given.kind.description
        if given.kind is given.POSITIONAL_OR_KEYWORD:
            how = f"position {place}"
        if given.default is not given.empty:
            how += f", default {given.default!r}"
        elif given.kind not in (given.VAR_KEYWORD, given.VAR_POSITIONAL):
            required.append(given.name)
        found[given.name] = how
    return {"required": " ".join(required), **found}


PARTS = {read.__name__: read for read in (commands, config, library, chart_values, alerts)}
