"""The generated agent's tools, whose output is source code, test runs, JSON and logs."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any

import orjson

SERVICES = ("billing", "cart", "catalog", "checkout", "inventory", "returns", "search", "shipping")
FIELDS = ("address", "currency", "discount", "quantity", "status", "tax", "total", "voucher")
_VERBS = ("apply", "check", "load", "merge", "refresh", "reserve", "round", "store")
_STATES = ("paid", "packed", "shipped", "on_hold", "failed")


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str
    parameter: str
    run: Callable[[Random], tuple[str, str]]
    """Makes up a call: its argument and its output."""

    def schema(self) -> dict[str, Any]:
        parameters = {
            "type": "object",
            "properties": {self.parameter: {"type": "string"}},
            "required": [self.parameter],
        }
        function = {"name": self.name, "description": self.description, "parameters": parameters}
        return {"type": "function", "function": function}


def _function(dice: Random) -> str:
    return f"{dice.choice(_VERBS)}_{dice.choice(FIELDS)}"


def _order(dice: Random) -> str:
    return f"ORD-{dice.randrange(10**6, 10**7)}"


def _read_file(dice: Random) -> tuple[str, str]:
    functions = []
    for _ in range(dice.randint(3, 12)):
        field = dice.choice(FIELDS)
        functions.append(
            f"def {_function(dice)}(order, retries={dice.randint(1, 5)}):\n"
            f"    {field} = {dice.choice(SERVICES)}.{_function(dice)}(order.id)\n"
            f"    if {field} is None:\n"
            f'        raise LookupError(f"no {field} for {{order.id}}")\n'
            f"    return replace(order, {field}={field})\n"
        )
    return f"shop/{dice.choice(SERVICES)}/{dice.choice(FIELDS)}.py", "\n\n".join(functions)


def _run_command(dice: Random) -> tuple[str, str]:
    folder = f"tests/{dice.choice(SERVICES)}"
    tests = [
        f"{folder}/test_{dice.choice(FIELDS)}.py::test_{_function(dice)}"
        for _ in range(dice.randint(8, 40))
    ]
    lines = [f"{test} PASSED" for test in tests[1:]]
    lines.append(f"{tests[0]} FAILED")
    lines.append(f"LookupError: no {dice.choice(FIELDS)} for {_order(dice)}")
    lines.append(f"1 failed, {len(tests) - 1} passed in {dice.uniform(1, 30):.2f}s")
    return f"pytest -v {folder}", "\n".join(lines)


def _find_orders(dice: Random) -> tuple[str, str]:
    state = dice.choice(_STATES)
    orders = [
        {
            "order_id": _order(dice),
            "status": state,
            "total": round(dice.uniform(5, 900), 2),
            "items": [{"sku": f"SKU-{dice.randrange(10**4)}", "quantity": dice.randint(1, 4)}],
        }
        for _ in range(dice.randint(3, 16))
    ]
    return state, orjson.dumps({"count": len(orders), "orders": orders}).decode()


def _read_logs(dice: Random) -> tuple[str, str]:
    service, hour = dice.choice(SERVICES), dice.randrange(24)
    lines = []
    for second in sorted(dice.sample(range(3600), dice.randint(6, 24))):
        failed = dice.random() < 0.1
        level, outcome = ("ERROR", "timed out") if failed else ("INFO", "finished")
        lines.append(
            f"{hour:02}:{second // 60:02}:{second % 60:02} {level} {service}.{_function(dice)} "
            f"{outcome} after {dice.randint(2, 900)} ms"
            + (f" for {_order(dice)}" if failed else "")
        )
    return service, "\n".join(lines)


TOOLS = (
    Tool("read_file", "Read a file of the shop's repository.", "path", _read_file),
    Tool("run_command", "Run a shell command in the repository.", "command", _run_command),
    Tool("find_orders", "List today's orders that have a status.", "status", _find_orders),
    Tool("read_logs", "Read the last hour of a service's log.", "service", _read_logs),
)
SCHEMAS = [tool.schema() for tool in TOOLS]
