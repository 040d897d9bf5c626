"""Kubeflow and Kubernetes."""

from seqrank.core.config.section import Section


class ClusterConfig(Section):
    pass
