"""An explanation shows one request's pools, largest parts, cuts and steps."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace

from rich.console import Console
from rich.table import Table
from rich.text import Text

from budget import ContextOverflowError, Fitted
from budget.serving import ORIGIN_KEY, Mode, tool_name
from gateway.diagnostics.advice import advise
from gateway.diagnostics.findings import Findings
from gateway.diagnostics.messages import MAX_NAME_CHARS, result_tools
from gateway.diagnostics.wording import number
from gateway.offline.setups import Setup
from gateway.offline.terminal import print_advice, table, text
from gateway.protocols.budget_report import dry_fit
from gateway.protocols.protocol import ApiProtocol
from gateway.protocols.translated import TranslatedProtocol
from gateway.protocols.translation import TOP_LEVEL
from gateway.request.body import Body
from gateway.request.context import RequestContext
from gateway.request.prepared import Chat

_BAR_CHARS = 24
_LARGEST = 5


def show(body: Body, protocol: ApiProtocol, setup: Setup, console: Console) -> None:
    """Raise `ContextOverflowError` for a request that would be refused, after showing why."""
    context = setup.context
    try:
        chat, _ = dry_fit(body, context, protocol)
    except ContextOverflowError as error:
        chat, _ = dry_fit(body, replace(context, mode=Mode.OFF), protocol)
        _show(chat, _places(body, protocol, chat, context), setup, console)
        console.print("", text(f"Refused: {error}", "bold red"), sep="\n")
        raise
    _show(chat, _places(body, protocol, chat, context), setup, console)


def _places(body: Body, protocol: ApiProtocol, chat: Chat, context: RequestContext) -> list[str]:
    """Return where each chat message stands in the body."""
    messages = chat.repaired.request["messages"]
    entries: Sequence[int] = range(len(messages))
    if isinstance(protocol, TranslatedProtocol):
        sources = protocol.translate(body, context).sources
        entries = [sources[m[ORIGIN_KEY]].index if ORIGIN_KEY in m else TOP_LEVEL for m in messages]
    return ["the opening" if n == TOP_LEVEL else f"{protocol.entries_field}[{n}]" for n in entries]


def _show(chat: Chat, places: list[str], setup: Setup, console: Console) -> None:
    fitter, fitted = setup.context.fitter, chat.fitted
    kept = "none cut"
    if fitted.prompt.tokens != fitted.original_tokens:
        kept = f"{fitted.prompt.tokens:,} forwarded"
    headline = (
        f"{'' if fitted.prompt.exact else 'About '}{fitted.original_tokens:,} tokens sent, {kept}. "
        f"The budget is {fitter.budget:,} of a window of {fitter.window:,}."
    )
    console.print(text(headline, "bold"))
    tables = (_pools(fitted, fitter.budget), *_largest(chat, places, setup.context), _cuts(fitted))
    for figures in tables:
        if figures.row_count:
            console.print("", figures, sep="\n")
    if fitted.step_turns:
        turns = ", ".join(map(str, fitted.step_turns))
        console.print("", text(f"Steps fall at these turns: {turns}."), sep="\n")
    findings = Findings()
    findings.add_prompt(fitted.request, fitted.pools())
    print_advice(console, "Advice", list(map(asdict, advise(findings, setup.config))))


def _pools(fitted: Fitted, budget: int) -> Table:
    figures = table("Pool", "Sent", "Forwarded", "Quota", "Of the quota or the budget")
    for pool, use in fitted.pools().items():
        bar = _bar(use.tokens / (use.quota or budget))
        figures.add_row(pool, *map(number, (use.original_tokens, use.tokens, use.quota)), bar)
    return figures


def _bar(share: float) -> Text:
    filled = min(_BAR_CHARS, round(share * _BAR_CHARS))
    used = "█" * filled, "red" if share > 1 else "cyan"
    return Text.assemble(used, ("·" * (_BAR_CHARS - filled), "dim"), f"{share:5.0%}")


def _largest(chat: Chat, places: list[str], context: RequestContext) -> tuple[Table, Table]:
    sent, costs = chat.repaired.request["messages"], chat.fitted.message_costs()
    answered = result_tools(sent)
    messages = table("Largest messages", "Turn", "Sent", "Forwarded")
    for index, cost in sorted(enumerate(costs), key=lambda c: -c[1].original_tokens)[:_LARGEST]:
        who = f"result of {answered[index]}" if index in answered else sent[index]["role"]
        figures = map(number, (cost.turn, cost.original_tokens, cost.tokens))
        messages.add_row(text(f"{places[index]}, {who[: 2 * MAX_NAME_CHARS]}"), *figures)

    schemas, results, left = Counter[str](), Counter[str](), Counter[str]()
    for tool in chat.original.get("tools") or ():
        schema = json.dumps(tool, ensure_ascii=False)
        schemas[tool_name(tool)[:MAX_NAME_CHARS]] += context.counter.count(schema)
    for index, name in answered.items():
        results[name] += costs[index].original_tokens
        left[name] += costs[index].tokens
    tools = table("Largest tools", "Schema", "Results sent", "Forwarded")
    for name, _ in (schemas + results).most_common(_LARGEST):
        tools.add_row(text(name), *map(number, (schemas[name], results[name], left[name])))
    return messages, tools


def _cuts(fitted: Fitted) -> Table:
    made = fitted.prompt.tokens != fitted.original_tokens
    figures = table("Cut", "Saved" if made else "Would save")
    for cut in fitted.cuts:
        figures.add_row(cut.step, number(cut.saved_tokens))
    if fitted.recalled_passages:
        figures.caption = text(
            f"Recall put back {number(fitted.recalled_tokens)} tokens. "
            f"Passages quoted: {fitted.recalled_passages}."
        )
    return figures
