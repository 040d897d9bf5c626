"""Parses a compiled pipeline as strictly as a backend does: python old_backend.py SCHEMA_FOLDER PIPELINE.

It runs in a process of its own, since two releases of one protobuf schema cannot share one.
"""

import sys
import types
from pathlib import Path

import yaml
from google.protobuf.json_format import ParseDict

if __name__ == "__main__":
    # Bare packages over the old release's files: their own __init__ would import the whole SDK.
    for package in ("kfp", "kfp.pipeline_spec", "kfp.kubernetes"):
        sys.modules[package] = types.ModuleType(package)
        sys.modules[package].__path__ = [str(Path(sys.argv[1], *package.split(".")))]
    from kfp.kubernetes import kubernetes_executor_config_pb2 as kubernetes
    from kfp.pipeline_spec import pipeline_spec_pb2 as schema

    spec, platform = yaml.safe_load_all(Path(sys.argv[2]).read_text())
    ParseDict(spec, schema.PipelineSpec())
    ParseDict(spec["deploymentSpec"], schema.PipelineDeploymentConfig())
    ParseDict(platform, schema.PlatformSpec())
    for pod in platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"].values():
        ParseDict(pod, kubernetes.KubernetesExecutorConfig())
