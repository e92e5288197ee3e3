import json
from pathlib import Path
from typing import Annotated

from rich.console import Console
from typer import Argument, Exit

from budget import ContextOverflowError, InvalidRequestError
from gateway.base.errors import ApiError, UsageError
from gateway.base.printing import printable
from gateway.cli.options import AsJson, ConfigFile, ModelSource, Window
from gateway.offline.explanation import show
from gateway.offline.setups import body_of, load_setups
from gateway.offline.terminal import print_warnings
from gateway.offline.traffic import read_one
from gateway.offline.unrendered import unrendered
from gateway.protocols.budget_report import budget_report
from gateway.protocols.errors import as_api_error
from gateway.protocols.openai import openai_error
from gateway.protocols.uncounted import uncounted


def explain(
    file: Annotated[Path, Argument(help="One request or conversation, as JSON.")],
    model: ModelSource,
    config: ConfigFile = None,
    window: Window = None,
    as_json: AsJson = False,
) -> None:
    """Show where a request's tokens go, and what would be cut. Needs no worker."""
    turn = read_one(file)
    body, protocol = body_of(turn.request), turn.saved.protocol
    (setup,) = load_setups([config] if config else [], model, window)
    try:
        ignored = (f"{turn.place}: {found}" for found in uncounted(body.fields, protocol))
        print_warnings(file, [*ignored, *unrendered([turn], setup.context.counter)])
        if as_json:
            print(json.dumps(budget_report(body, setup.context, protocol), indent=2))
        else:
            show(body, protocol, setup, Console())
    except ContextOverflowError as error:
        if as_json:
            print(json.dumps(openai_error(as_api_error(error)), indent=2))
        raise Exit(1) from None
    except (InvalidRequestError, ApiError) as error:
        raise UsageError(printable(f"{file}: {error}")) from None
