"""The environment variables that seqrank's pipeline gives a step's pod."""

import os

STORAGE_KEYS = (
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    *("AWS_ENDPOINT_URL", "AWS_DEFAULT_REGION"),
)
AZURE_KEYS = tuple(
    f"AZURE_STORAGE_{name}"
    for name in (
        "CONNECTION_STRING",
        "ACCOUNT_NAME",
        "ACCOUNT_KEY",
        "SAS_TOKEN",
        "TENANT_ID",
        "CLIENT_ID",
        "CLIENT_SECRET",
    )
)
# KFP's launcher runs in the step's container, and would take these variables for its own bucket.
PREFIX = "SEQRANK_"
RUN_ID, POD_NAME, POD_UID = "SEQRANK_RUN_ID", "SEQRANK_POD_NAME", "SEQRANK_POD_UID"
# The field of the pod's manifest that each variable is set from.
POD_FIELDS = {RUN_ID: "metadata.labels['pipeline/runid']", POD_NAME: "metadata.name", POD_UID: "metadata.uid"}


def adopt_storage_keys() -> None:
    """Copies the storage keys to their names without the prefix, for this process and its children only."""
    own = {key: value for key in STORAGE_KEYS + AZURE_KEYS if (value := os.environ.get(PREFIX + key))}
    if "AWS_ACCESS_KEY_ID" in own:
        # A session token that belongs to the launcher's keys is not valid with ours.
        for token in ("AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN"):
            os.environ.pop(token, None)
    os.environ.update(own)
