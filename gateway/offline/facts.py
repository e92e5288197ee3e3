"""This module estimates answer quality by whether cuts kept the names and ids that a reply used."""

from budget.serving import ChatRequest, Message, identifiers
from gateway.diagnostics.messages import all_text

_MAX_NAMES = 256


def facts_kept(original: ChatRequest, forwarded: ChatRequest, reply: Message) -> tuple[int, int]:
    """Returns (kept, needed) for the identifiers that the reply uses and only the history has.

    The history is what lies between the first reply and the newest.
    """
    texts = list(map(all_text, original["messages"]))
    replies = [i for i, m in enumerate(original["messages"]) if m["role"] == "assistant"] or [0]
    history = "\n".join(texts[replies[0] : replies[-1]])
    rest = "\n".join(texts[: replies[0]] + texts[replies[-1] :])
    # Identifiers of lower weight are plain words and small numbers, which any text may hold.
    names = [name for name, weight in identifiers(all_text(reply)).items() if weight >= 1]
    needed = [name for name in names[:_MAX_NAMES] if name not in rest and name in history]
    left = "\n".join(map(all_text, forwarded["messages"])) if needed else ""
    return sum(name in left for name in needed), len(needed)
