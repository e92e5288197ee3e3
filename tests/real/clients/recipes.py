"""The recipes in docs/clients.md, run as they are written with pinned versions of the clients."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from tests.real.clients.isolated import run_isolated
from tests.real.programs import from_debian, from_npm, from_pypi

MANUAL = Path(__file__).parents[3] / "docs" / "clients.md"
PACKAGES = {
    "Codex": (from_npm, "@openai/codex@0.177.3"),
    "opencode": (from_npm, "opencode-ai@1.19.5"),
    "mini-swe-agent": (from_pypi, "mini-swe-agent==2.4.6"),
    "Gradio": (from_pypi, "gradio==6.34.0", "openai==3.76.1"),
}
OFFLINE = {
    "DO_NOT_TRACK": "1",
    "GRADIO_ANALYTICS_ENABLED": "False",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
    "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "npm_config_offline": "true",
}
PREAMBLES = {
    "~/.codex/config.toml": "check_for_update_on_startup = false\nanalytics.enabled = false\n"
}
"""Codex has no variables for these."""


@cache
def installed():
    """Each client's folder of programs. They are installed side by side, to save time."""
    with ThreadPoolExecutor() as pool:
        folders = {name: pool.submit(*install) for name, install in PACKAGES.items()}
        from_debian("ripgrep", "rg")  # or opencode would download it
    return {name: folder.result() for name, folder in folders.items()}


def recipe(heading):
    """The files and the shell script under a heading. A file's first line is its path."""
    section = re.split(r"\n##+ ", MANUAL.read_text().split(f"# {heading}\n")[1])[0]
    blocks = re.findall(r"```(\w+)\n(.*?)```", section, re.DOTALL)
    files = {text.split(maxsplit=2)[1]: text for language, text in blocks if language != "sh"}
    return files, "".join(text for language, text in blocks if language == "sh")


async def run(client, files, script, gateway_url, project):
    """Runs in `project`, with a new home beside it and none of this process's environment."""
    home = project.parent / "home"
    (temporary := home / "tmp").mkdir(parents=True)
    for name, text in files.items():
        path = home / name[2:] if name.startswith("~/") else project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(PREAMBLES.get(name, "") + text)
    folders = [installed()[client], *node_folder(), "/usr/bin", "/bin"]
    environment = {"HOME": str(home), "PATH": os.pathsep.join(map(str, folders)), "LANG": "C.UTF-8"}
    environment["TMPDIR"] = str(temporary)  # Codex distrusts a home inside this folder
    return await run_isolated(script, gateway_url, project, environment | OFFLINE)


def node_folder():
    return [folder for folder in os.get_exec_path() if Path(folder, "node").exists()][:1]
