# What a TrainJob cannot say for itself. Each job adds its image, command, size and placement.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: seqrank
  labels:
    trainer.kubeflow.org/framework: torch
spec:
  mlPolicy:
    numNodes: 1
    torch: {} # Trainer then tells torchrun of the other nodes, in PET_* variables
  template:
    spec:
      # Ranks cannot go on without one another: one lost pod fails the Job, and all start again from a checkpoint.
      failurePolicy: {maxRestarts: 3}
      replicatedJobs:
        - name: node
          template:
            metadata:
              labels:
                trainer.kubeflow.org/trainjob-ancestor-step: trainer
            spec:
              backoffLimit: 0
              template:
                metadata:
                  labels:
                    sidecar.istio.io/inject: "false" # a sidecar would keep the pod from ever completing
                spec:
                  restartPolicy: Never
                  serviceAccountName: seqrank
                  automountServiceAccountToken: false
                  securityContext:
                    runAsNonRoot: true
                    seccompProfile: {type: RuntimeDefault}
                  containers:
                    - name: node
                      envFrom:
                        - secretRef: {name: seqrank-storage, optional: true}
                      securityContext:
                        allowPrivilegeEscalation: false
                        capabilities: {drop: [ALL]}
