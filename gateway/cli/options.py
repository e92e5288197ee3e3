"""Several subcommands share these flags."""

from pathlib import Path
from typing import Annotated

from typer import Option

ConfigFile = Annotated[Path | None, Option("--config", metavar="FILE", help="A YAML config file.")]
Workers = Annotated[
    list[str] | None, Option("--worker", metavar="URL", help="A vLLM worker. Repeat for each.")
]
PrefillWorkers = Annotated[
    list[str] | None,
    Option("--prefill-worker", metavar="URL", help="A worker that only prefills. Repeat for each."),
]
Tokenizer = Annotated[
    str | None,
    Option(metavar="NAME", help="A hub model or folder, in place of the worker's root."),
]
Host = Annotated[str | None, Option(help="The address to listen on.", show_default="127.0.0.1")]
Port = Annotated[int | None, Option(help="The port for clients.", show_default="8080")]
AdminPort = Annotated[
    int | None, Option(help="The port for metrics and status.", show_default="8081")
]
ModelSource = Annotated[
    str, Option("--model", metavar="NAME", help="A hub model or folder. No weights are read.")
]
Window = Annotated[
    int | None,
    Option(
        min=1,
        metavar="TOKENS",
        help="The workers' max_model_len.",
        show_default="from the config, else the model's files",
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
