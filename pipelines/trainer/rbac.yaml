# All that the train step needs. A job's name follows from its data, so these rules cannot list names.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: seqrank-trainer
rules:
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [get, create, delete]}
  # Only a pod knows that it found no node, got no image or ran out of memory.
  - {apiGroups: [""], resources: [pods], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: seqrank-trainer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: seqrank-trainer}
subjects:
  - {kind: ServiceAccount, name: pipeline-runner} # runs pipelines in a standalone KFP
  - {kind: ServiceAccount, name: default-editor} # and in a Kubeflow profile's namespace
