"""The terminal and the pages write figures and miss causes alike."""

from gateway.diagnostics.causes.diagnosis import Cause

NOTHING = "–"
CAUSE_NAMES: dict[str, str] = {
    Cause.NEW_TEXT: "New text",
    Cause.BUDGET_STEP: "A budget step",
    Cause.RECALL: "Recall",
    Cause.EVICTION: "Eviction",
    Cause.ROUTED_ELSEWHERE: "Routed elsewhere",
    Cause.TEMPLATE_REWRITE: "The template rewrote a turn",
    Cause.CLIENT_CHANGE: "The client changed its prefix",
    Cause.CONFIG_CHANGE: "The config changed",
    Cause.UNKNOWN: "Unknown",
    Cause.WORKER_LOSS: "A worker went away",
}


def number(value: float | None) -> str:
    return NOTHING if value is None else f"{value:,.0f}"


def percent(share: float | None) -> str:
    return NOTHING if share is None else f"{share:.1%}"


def money(amount: float | None) -> str:
    if amount is None:
        return NOTHING
    return f"{amount:,.2f}" if amount >= 1 else f"{amount:.4f}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return NOTHING
    if seconds < 2:
        return f"{1000 * seconds:,.0f} ms"
    if seconds < 120:
        return f"{seconds:.3g} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"
