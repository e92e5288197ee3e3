"""How many GPUs a `vllm serve` command takes, with its flags read as vLLM reads them."""

import argparse
from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import NoReturn

import yaml

from gateway.base.errors import UsageError

_SIZES = {"tensor": "-tp", "pipeline": "-pp", "prefill-context": "-pcp", "data": "-dp"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"in the flags for vLLM: {message}")


def parallelism(flags: Sequence[str]) -> tuple[int, int]:
    """Return how many GPUs one worker takes, and how many data-parallel ranks it has."""
    given = _parse(flags)
    if given.config:
        given = _parse([*_flags_in(given.config), *flags])
    if given.address:
        raise UsageError("launch chooses each worker's address; give --host and --port before --")
    sizes = [getattr(given, name) for name in _SIZES]
    if min(sizes) < 1:
        raise UsageError("in the flags for vLLM: a parallel size must be at least 1")
    return prod(sizes), given.data


def _parse(flags: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(add_help=False)
    for name, short in _SIZES.items():
        parser.add_argument(f"--{name}-parallel-size", short, dest=name, type=int, default=1)
    parser.add_argument("--host", "--port", "--uds", dest="address")
    parser.add_argument("--config", type=Path)
    return parser.parse_known_args([_with_dashes(flag) for flag in flags])[0]


def _with_dashes(flag: str) -> str:
    name, equals, value = flag.partition("=")
    return name.replace("_", "-") + equals + value if flag.startswith("--") else flag


def _flags_in(path: Path) -> list[str]:
    """The host and the port are left out, since launch's own flags override the file's."""
    try:
        settings = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise UsageError(f"cannot read vLLM's --config: {error}") from None
    if not isinstance(settings, dict):
        raise UsageError(f"vLLM's --config {path} must map flags to values")
    return [f"--{key}={value}" for key, value in settings.items() if key not in ("host", "port")]
