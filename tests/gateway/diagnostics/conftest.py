import json
import sys
from dataclasses import dataclass

import pytest

from gateway.cli.main import main
from gateway.offline import setups
from tests.support.models import model_folder


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(scope="session")
def load_once():
    loaded, load = {}, setups.load_tokenizer

    def once(source, config, **options):
        key = source, config.chat_template
        return loaded.get(key) or loaded.setdefault(key, load(source, config, **options))

    return once


@pytest.fixture
def warmgate(monkeypatch, capsys, load_once):
    """Runs a command in this process, which saves loading the tokenizer each time."""
    monkeypatch.setattr(setups, "load_tokenizer", load_once)
    monkeypatch.setenv("COLUMNS", "200")

    def run(command, file, *flags):
        arguments = [command, file, "--model", model_folder(), *flags]
        monkeypatch.setattr(sys, "argv", ["warmgate", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return Result(ended.value.code, *capsys.readouterr())

    return run
