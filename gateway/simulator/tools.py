"""The generated agent's tools return made-up code, test runs, JSON and logs."""

from random import Random
from typing import Any

import msgspec

SERVICES = ("billing", "cart", "catalog", "checkout", "inventory", "returns", "search", "shipping")
FIELDS = ("address", "currency", "discount", "quantity", "status", "tax", "total", "voucher")
_VERBS = ("apply", "check", "load", "merge", "refresh", "reserve", "round", "store")
_STATES = ("paid", "packed", "shipped", "on_hold", "failed")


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


def _schema(name: str, description: str, parameter: str) -> dict[str, Any]:
    properties = {parameter: {"type": "string"}}
    parameters = {"type": "object", "properties": properties, "required": [parameter]}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


# Each has a name, a description, one parameter, and a function that makes up argument and output.
TOOLS = (
    ("read_file", "Read a file of the shop's repository.", "path", _read_file),
    ("run_command", "Run a shell command in the repository.", "command", _run_command),
    ("find_orders", "List today's orders that have a status.", "status", _find_orders),
    ("read_logs", "Read the last hour of a service's log.", "service", _read_logs),
)
SCHEMAS = [_schema(name, description, parameter) for name, description, parameter, _ in TOOLS]
