"""This module makes up the generated agent's tool output: code, test runs, JSON and logs."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any

import msgspec

SERVICES = ("billing", "cart", "catalog", "checkout", "inventory", "returns", "search", "shipping")
FIELDS = ("address", "currency", "discount", "quantity", "status", "tax", "total", "voucher")
_VERBS = ("apply", "check", "load", "merge", "refresh", "reserve", "round", "store")
_STATES = ("paid", "packed", "shipped", "on_hold", "failed")


@dataclass(frozen=True, slots=True)
class Tool:
    """This is a tool with one string parameter, which the generated agent can call."""

    name: str
    description: str
    parameter: str
    run: Callable[[Random], tuple[str, str]]
    """This makes up a call, and returns its argument and its output."""

    def schema(self) -> dict[str, Any]:
        parameters = {
            "type": "object",
            "properties": {self.parameter: {"type": "string"}},
            "required": [self.parameter],
        }
        function = {"name": self.name, "description": self.description, "parameters": parameters}
        return {"type": "function", "function": function}


def _function(rng: Random) -> str:
    return f"{rng.choice(_VERBS)}_{rng.choice(FIELDS)}"


def _order(rng: Random) -> str:
    return f"ORD-{rng.randrange(10**6, 10**7)}"


def _read_file(rng: Random) -> tuple[str, str]:
    functions = []
    for _ in range(rng.randint(3, 12)):
        field = rng.choice(FIELDS)
        functions.append(
            f"def {_function(rng)}(order, retries={rng.randint(1, 5)}):\n"
            f"    {field} = {rng.choice(SERVICES)}.{_function(rng)}(order.id)\n"
            f"    if {field} is None:\n"
            f'        raise LookupError(f"no {field} for {{order.id}}")\n'
            f"    return replace(order, {field}={field})\n"
        )
    return f"shop/{rng.choice(SERVICES)}/{rng.choice(FIELDS)}.py", "\n\n".join(functions)


def _run_command(rng: Random) -> tuple[str, str]:
    folder = f"tests/{rng.choice(SERVICES)}"
    tests = [
        f"{folder}/test_{rng.choice(FIELDS)}.py::test_{_function(rng)}"
        for _ in range(rng.randint(8, 40))
    ]
    lines = [f"{test} PASSED" for test in tests[1:]]
    lines.append(f"{tests[0]} FAILED")
    lines.append(f"LookupError: no {rng.choice(FIELDS)} for {_order(rng)}")
    lines.append(f"1 failed, {len(tests) - 1} passed in {rng.uniform(1, 30):.2f}s")
    return f"pytest -v {folder}", "\n".join(lines)


def _find_orders(rng: Random) -> tuple[str, str]:
    state = rng.choice(_STATES)
    orders = [
        {
            "order_id": _order(rng),
            "status": state,
            "total": round(rng.uniform(5, 900), 2),
            "items": [{"sku": f"SKU-{rng.randrange(10**4)}", "quantity": rng.randint(1, 4)}],
        }
        for _ in range(rng.randint(3, 16))
    ]
    return state, msgspec.json.encode({"count": len(orders), "orders": orders}).decode()


def _read_logs(rng: Random) -> tuple[str, str]:
    service, hour = rng.choice(SERVICES), rng.randrange(24)
    lines = []
    for second in sorted(rng.sample(range(3600), rng.randint(6, 24))):
        failed = rng.random() < 0.1
        level, outcome = ("ERROR", "timed out") if failed else ("INFO", "finished")
        lines.append(
            f"{hour:02}:{second // 60:02}:{second % 60:02} {level} {service}.{_function(rng)} "
            f"{outcome} after {rng.randint(2, 900)} ms" + (f" for {_order(rng)}" if failed else "")
        )
    return service, "\n".join(lines)


TOOLS = (
    Tool("read_file", "Read a file of the shop's repository.", "path", _read_file),
    Tool("run_command", "Run a shell command in the repository.", "command", _run_command),
    Tool("find_orders", "List today's orders that have a status.", "status", _find_orders),
    Tool("read_logs", "Read the last hour of a service's log.", "service", _read_logs),
)
SCHEMAS = [tool.schema() for tool in TOOLS]
