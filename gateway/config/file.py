"""Loading and validating the YAML config file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from gateway.base.errors import UsageError
from gateway.config import Config, ModelConfig
from gateway.config.valkey import ValkeyServer

MAX_FILE_BYTES = 2**20
_BOOL_TAG = "tag:yaml.org,2002:bool"
_BOOLEANS = {"true": True, "false": False}


class _Loader(yaml.SafeLoader):
    """The loader refuses a repeated key, of which YAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"the key {key.value!r} is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


# `mode: off` must stay a string. Pydantic still reads "off" as false in a boolean field.
_Loader.add_constructor(_BOOL_TAG, lambda _, node: _BOOLEANS.get(node.value.lower(), node.value))


def load_config(path: Path | None, **flags: Any) -> Config:
    """Load the config file, if there is one. Flags that were given override it."""
    settings = _read(path) if path else {}
    settings |= {key: value for key, value in flags.items() if value not in (None, [])}
    return _validate(settings, path)


def load_serving_config(path: Path | None, **flags: Any) -> Config:
    """Load the config of a gateway that starts no workers of its own."""
    config = load_config(path, **flags)
    if not config.workers and not config.discovery.enabled:
        raise UsageError("no workers: give --worker URL, or `workers` or `discovery` in a file")
    return config


def load_model_settings(path: Path) -> Config:
    """Load only the model settings, since the server's secrets may not be on this machine."""
    serving = Config.model_fields.keys() - ModelConfig.model_fields.keys() - {"models"}
    return _validate({key: value for key, value in _read(path).items() if key not in serving}, path)


def load_worker_access(path: Path) -> Config:
    """Load only the settings that a call to a worker needs."""
    needed = ("worker_key", "worker_tls", "timeouts")
    return _validate({key: value for key, value in _read(path).items() if key in needed}, path)


def load_shared_state(path: Path) -> ValkeyServer | None:
    """Load only this setting, so that the other secrets need not be at hand."""
    return _validate({"shared_state": _read(path).get("shared_state")}, path).shared_state


def _validate(settings: dict[str, Any], path: Path | None) -> Config:
    try:
        config = Config.model_validate(settings)
        for name in ("", *config.models):
            config.budgets(name)
    except ValidationError as error:
        problems = "; ".join(map(_describe, error.errors(include_input=False)))
        raise UsageError(f"{path or 'settings'}: {problems}") from None
    except OSError as error:  # such as a named file in a folder that this user may not enter
        raise UsageError(f"{error.filename}: {error.strerror}") from None
    return config


def _read(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_FILE_BYTES + 1)
        if len(raw) > MAX_FILE_BYTES:
            raise UsageError(f"{path}: larger than the limit of {MAX_FILE_BYTES} bytes")
        settings = yaml.load(raw, _Loader)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UsageError(f"{path}, line {line}: {error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise UsageError(f"{path}: not YAML: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise UsageError(f"{path}: nested too deeply") from None
    if not isinstance(settings, dict | None):
        raise UsageError(f"{path}: expected settings in the form `key: value`")
    return settings or {}


def _describe(problem: Mapping[str, Any]) -> str:
    unknown = problem["type"] == "extra_forbidden"
    cause = "no such setting" if unknown else problem["msg"].removeprefix("Value error, ")
    return f"{'.'.join(map(str, problem['loc'])) or 'settings'}: {cause}"
