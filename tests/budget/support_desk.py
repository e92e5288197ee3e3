"""A support conversation, and the config file of the manual."""

import json

import yaml

from budget.config import BudgetConfig
from budget.fit import Fitter
from tests.budget.chats import TOOLS, prose, rows, say, tool_round

FILE = """
context_budget:
  window: 32768
  reserve_output: 4000
  pools:
    system_schema: 3000
    user_constraints: 2000
    tool_results: 8000
    retrieval: 6000
    history: 7000
  on_overflow: compress_history_then_shrink_retrieval
"""
CONSTRAINT = "Only orders after 2024"
REFUND_ID = "RF-20931"


def desk_fitter(**more):
    return Fitter(
        BudgetConfig.model_validate(yaml.safe_load(FILE)["context_budget"] | more), 1 << 17
    )


def desk_request(turns=8):
    """Eight turns have 2,400 system, 3,000 retrieval, 8,000 history and 14,500 result tokens."""
    passages = "\n\n".join(f"Policy {n}. {prose(243, n)}" for n in range(12))
    messages = [
        say("system", prose(2150)),
        say("user", passages, **{"x-warmgate-pool": "retrieval"}),
        say("user", f"{CONSTRAINT}, please. Where are my parcels?"),
    ]
    for number in range(turns):
        name, result = "search", rows(99, number)
        if number == 1:
            name, result = "refund", json.dumps({"refund_id": REFUND_ID, "terms": prose(60)})
        messages += tool_round(number, result, name=name, text=prose(960, number))
        messages.append(say("user", f"Go on with parcel {number}."))
    return {"messages": messages, "tools": TOOLS}
