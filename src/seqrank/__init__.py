"""seqrank turns a site's behaviour log into a gated, live ranking service."""

import os

# Dependencies read these when they are imported, so they are set before anything else loads.
for _name, _value in {
    "BENTOML_DO_NOT_TRACK": "true",
    "DVC_NO_ANALYTICS": "true",
    "GX_ANALYTICS_ENABLED": "false",
    # Idle maths threads spin for a long time by default, which on shared cores slows training tenfold.
    "GOMP_SPINCOUNT": "1000",
    "OPENBLAS_THREAD_TIMEOUT": "12",
}.items():
    os.environ.setdefault(_name, _value)
