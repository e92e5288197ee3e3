"""Settles the terms on which a request is served, from its headers and the config."""

from aiohttp import web

from budget.config import Mode
from gateway.api.body import Body
from gateway.api.job import Terms
from gateway.config import Config
from gateway.errors import invalid
from gateway.workers.model import Model

MODE_HEADER = "x-warmgate-mode"


def terms_for(request: web.Request, body: Body, model: Model, config: Config) -> Terms:
    tokenizer, fitter = model.counting()
    name = body.get("model", str) or model.name
    adapter = name if model.is_adapter(name) else ""
    session = request.headers.get("x-session-id")
    return Terms(
        tokenizer=tokenizer,
        fitter=fitter,
        mode=_mode(request, model.config.context_budget.mode, config.allow_mode_header),
        cache_scope=repr((model.name, adapter, body.get("cache_salt", str) or "")),
        session=session.encode(errors="replace") if session else None,
    )


def _mode(request: web.Request, default: Mode, may_choose: bool) -> Mode:
    try:
        mode = Mode(request.headers.get(MODE_HEADER, default).lower())
    except ValueError:
        raise invalid(f"{MODE_HEADER} must be one of {', '.join(Mode)}.", MODE_HEADER) from None
    if mode is not default and not may_choose:
        raise invalid(f"This gateway does not allow {MODE_HEADER}.", MODE_HEADER)
    return mode
