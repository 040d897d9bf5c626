"""Runs the libraries that seqrank is compared with, called peers, in a virtual environment of their own.

A job's settings go in, and a rate or a time comes out. Read din.py for what is measured.
"""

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
    """Returns the peers' environment, and creates it if it is missing."""
    if not (environment / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        subprocess.run(
            [environment / "bin/pip", "install", "-q", "-r", HERE / "requirements.txt"], check=True
        )
        (environment / "installed").touch()
    return environment


def sizes_of(contract: Contract, section: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the arguments that build a peer's DIN with the layer sizes of this config section."""
    vocabularies = [contract.items, *(field.size for field in contract.item_fields)]
    layers = {name: section[name] for name in ("width", "head", "attention", "activation")}
    return {"vocabularies": vocabularies, "history": contract.history, **layers}


def ask(environment: Path, peer: str, measure: str, **job: Any) -> float:
    """Runs the function `measure` of din.py on a peer, and returns its result."""
    job = {"peer": peer, "measure": measure, "device": "cpu", "bf16": False, "threads": 1, **job}
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(job, file, default=str)
        file.flush()
        command = [environment / "bin/python", "-I", HERE / "din.py", file.name]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])
