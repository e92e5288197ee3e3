"""The config file and the flags of `warmgate serve`."""

import socket
import subprocess
import sys

import pytest

from budget.config import Mode
from gateway.base.errors import UsageError
from gateway.config.file import load_config

CLEAN = """\
workers: [http://127.0.0.1:8000/v1/]
allow_mode_header: no
context_budget:
  reserve_output: 3000
  mode: off
models:
  large:
    context_budget: {window: 9000}
"""


def load(tmp_path, text, **flags):
    path = tmp_path / "warmgate.yaml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config(path, **flags)


def test_a_models_settings_overlay_the_shared_ones_and_flags_overlay_the_file(tmp_path):
    config = load(tmp_path, CLEAN + "port: 1\nadmin_port: 2", port=3, admin_port=None, workers=[])
    assert (config.port, config.admin_port, config.allow_mode_header) == (3, 2, False)
    assert config.workers == ["http://127.0.0.1:8000"]
    budget = config.for_model("large").context_budget
    assert (budget.window, budget.reserve_output, budget.mode) == (9000, 3000, Mode.OFF)
    assert config.for_model("other").context_budget.window is None


def test_a_file_with_a_bom_crlf_and_blank_lines_reads_like_a_clean_one(tmp_path):
    saved = CLEAN.replace("\n", "\r\n\r\n").encode("utf-8-sig")
    assert load(tmp_path, saved) == load(tmp_path, CLEAN)
    assert load(tmp_path, "# nothing yet\n") == load_config(None)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("context_budget: {windw: 1}", "context_budget.windw: no such setting"),
        ("routing: {policy: fastest}", "routing.policy"),
        ("port: 1\nport: 2", "line 2: the key 'port' is given twice"),
        ("port: [1\n", "line 2"),
        ("- a list", "key: value"),
        ("workers: [localhost:8000]", "workers.0: a worker is a URL"),
        ("workers: ['http://me:hunter2@127.0.0.1']", "no credentials"),
        ("chat_template: missing.jinja", "chat_template: Path does not point to a file"),
        (b"host: \xff", "not YAML"),
        ("a: " + "[" * 5000, "nested too deeply"),
        ("#" * 2**21, "larger than the limit"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(UsageError) as raised:
        load(tmp_path, text)
    assert cause in str(raised.value)
    assert "hunter2" not in str(raised.value)


def test_the_command_gives_one_line_and_no_traceback(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        base = ["--worker", f"http://127.0.0.1:{port}", "--admin-port", "0", "--port"]
        for flags, cause in [
            ([], "no workers"),
            (["--config", str(tmp_path / "none.yaml")], "No such file"),
            ([*base, port], "Address already in use"),
            ([*base, "0", "--tokenizer", str(tmp_path)], str(tmp_path)),
        ]:
            command = [sys.executable, "-m", "gateway", "serve", *flags]
            done = subprocess.run(command, capture_output=True, text=True, timeout=120)
            assert done.returncode == 2
            assert cause in done.stderr
            assert len(done.stderr.splitlines()) == 1


@pytest.mark.parametrize(
    ("text", "status", "said"),
    [
        ("", 2, "no workers"),
        (CLEAN, 0, "is valid"),
        (CLEAN + "admin_key: {env: WARMGATE_UNSET}", 1, "admin_key: WARMGATE_UNSET is not set"),
    ],
    ids=["empty", "clean", "unset key"],
)
def test_check_calls_a_file_valid_only_if_all_of_it_would_serve(tmp_path, text, status, said):
    (path := tmp_path / "warmgate.yaml").write_text(text)
    command = [sys.executable, "-m", "gateway", "check", "--file-only", "--config", path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == status
    assert said in done.stdout + done.stderr
