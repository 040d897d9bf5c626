"""seqrank turns a site's behaviour log into a gated, live ranking service.

Logs of events and impressions go in. A workspace comes out, with features and a gated model that the
service ranks with. Read api.py first for the Python API, and components/steps.py for the pipeline.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from seqrank.core.errors import InputError, SeqrankError

if TYPE_CHECKING:
    from seqrank.api import Champion, load_champion, run

__all__ = ["Champion", "InputError", "SeqrankError", "load_champion", "run"]

# Dependencies read these when they are imported, so they are set before anything else loads.
for _name, _value in {
    "BENTOML_DO_NOT_TRACK": "true",
    "DVC_NO_ANALYTICS": "true",
    "GX_ANALYTICS_ENABLED": "false",
    # Idle maths threads spin for a long time by default, which on shared cores slows training tenfold.
    "GOMP_SPINCOUNT": "1000",
    "OPENBLAS_THREAD_TIMEOUT": "12",
    # PyTorch would build some CUDA kernels with Triton, which needs a C compiler. The images have none.
    "TORCH_DISABLE_NATIVE_JIT": "1",
}.items():
    os.environ.setdefault(_name, _value)


def __getattr__(name: str) -> Any:
    """Imports the API on first use, so that importing one module of seqrank does not load it."""
    if name not in __all__:
        raise AttributeError(f"module 'seqrank' has no attribute '{name}'")
    return getattr(import_module("seqrank.api"), name)
