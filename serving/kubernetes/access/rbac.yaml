# The replicas' identity, to which a cloud's storage role can be tied. It has no rights in the cluster.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: seqrank
automountServiceAccountToken: false
---
# All that the deploy step needs. Server-side apply names what it creates, so even `create` is held to one name.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: seqrank-deployer
rules:
  - {apiGroups: [apps], resources: [deployments], resourceNames: [seqrank], verbs: [get, create, patch]}
  - {apiGroups: [""], resources: [services], resourceNames: [seqrank], verbs: [create, patch]}
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    resourceNames: [seqrank]
    verbs: [create, patch]
  - {apiGroups: [policy], resources: [poddisruptionbudgets], resourceNames: [seqrank], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: seqrank-deployer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: seqrank-deployer}
subjects:
  - {kind: ServiceAccount, name: pipeline-runner} # runs pipelines in a standalone KFP
  - {kind: ServiceAccount, name: default-editor} # and in a Kubeflow profile's namespace
