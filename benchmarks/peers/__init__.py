"""Calling the peers, which come from PyPI into an environment of their own."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from seqrank.features.contract import Contract

HERE = Path(__file__).parent
NAMES = ("DeepCTR-Torch", "Torch-RecHub")
ENVIRONMENT = HERE.parents[1] / "build" / "peers"


def installed(environment: Path) -> Path:
    """The environment, made first if it is not there."""
    if not (environment / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        subprocess.run(
            [environment / "bin/pip", "install", "-q", "-r", HERE / "requirements.txt"], check=True
        )
        (environment / "installed").touch()
    return environment


def sizes_of(contract: Contract, section: Mapping[str, Any]) -> dict[str, Any]:
    """What builds a peer's DIN with the layers of this section."""
    vocabularies = [contract.items, *(field.size for field in contract.item_fields)]
    layers = {name: section[name] for name in ("width", "head", "attention", "activation")}
    return {"vocabularies": vocabularies, "history": contract.history, **layers}


def ask(environment: Path, peer: str, measure: str, **job: Any) -> float:
    """`measure` names a function in din.py."""
    job = {"peer": peer, "measure": measure, "device": "cpu", "bf16": False, "threads": 1, **job}
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(job, file, default=str)
        file.flush()
        command = [environment / "bin/python", "-I", HERE / "din.py", file.name]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])
