# PIPELINE DEFINITION
# Name: seqrank
# Description: Trains ranking models on a behaviour log, and serves the best if it beats the champion.
# Inputs:
#    config: str [Default: '']
#    events: str [Default: '']
#    gpu_image: str [Default: 'seqrank-pipeline:0.1.0-cuda']
#    image: str [Default: 'seqrank-pipeline:0.1.0']
#    impressions: str [Default: '']
#    items: str [Default: '']
#    serving_image: str [Default: '']
#    users: str [Default: '']
#    workdir: str [Default: '']
components:
  comp-condition-2:
    dag:
      tasks:
        deploy:
          cachingOptions: {}
          componentRef:
            name: comp-deploy
          inputs:
            artifacts:
              checks:
                componentInputArtifact: pipelinechannel--validate-checks
              dataset:
                componentInputArtifact: pipelinechannel--features-dataset
              evaluation:
                componentInputArtifact: pipelinechannel--evaluate-evaluation
              model_din:
                componentInputArtifact: pipelinechannel--train-din-model
              model_dmr:
                componentInputArtifact: pipelinechannel--train-dmr-model
              model_rib:
                componentInputArtifact: pipelinechannel--train-rib-model
              verdict:
                componentInputArtifact: pipelinechannel--gate-verdict
            parameters:
              base_image:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
              config:
                componentInputParameter: pipelinechannel--configure-resolved
              pipelinechannel--image:
                componentInputParameter: pipelinechannel--image
              run:
                runtimeValue:
                  constant: '{{$.pipeline_job_uuid}}'
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 2.0
            backoffMaxDuration: 86400s
            maxRetryCount: 2
          taskInfo:
            name: deploy
        report:
          cachingOptions: {}
          componentRef:
            name: comp-report
          dependentTasks:
          - deploy
          inputs:
            artifacts:
              checks:
                componentInputArtifact: pipelinechannel--validate-checks
              dataset:
                componentInputArtifact: pipelinechannel--features-dataset
              evaluation:
                componentInputArtifact: pipelinechannel--evaluate-evaluation
              model_din:
                componentInputArtifact: pipelinechannel--train-din-model
              model_dmr:
                componentInputArtifact: pipelinechannel--train-dmr-model
              model_rib:
                componentInputArtifact: pipelinechannel--train-rib-model
              verdict:
                componentInputArtifact: pipelinechannel--gate-verdict
            parameters:
              base_image:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
              config:
                componentInputParameter: pipelinechannel--configure-resolved
              pipelinechannel--image:
                componentInputParameter: pipelinechannel--image
              run:
                runtimeValue:
                  constant: '{{$.pipeline_job_uuid}}'
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 2.0
            backoffMaxDuration: 86400s
            maxRetryCount: 2
          taskInfo:
            name: report
    inputDefinitions:
      artifacts:
        pipelinechannel--evaluate-evaluation:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        pipelinechannel--features-dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        pipelinechannel--gate-verdict:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        pipelinechannel--train-din-model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        pipelinechannel--train-dmr-model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        pipelinechannel--train-rib-model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        pipelinechannel--validate-checks:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
      parameters:
        pipelinechannel--configure-resolved:
          parameterType: STRING
        pipelinechannel--gate-decision:
          parameterType: STRING
        pipelinechannel--image:
          parameterType: STRING
  comp-condition-3:
    dag:
      tasks:
        record-verdict:
          cachingOptions: {}
          componentRef:
            name: comp-record-verdict
          inputs:
            artifacts:
              model_din:
                componentInputArtifact: pipelinechannel--train-din-model
              model_dmr:
                componentInputArtifact: pipelinechannel--train-dmr-model
              model_rib:
                componentInputArtifact: pipelinechannel--train-rib-model
              verdict:
                componentInputArtifact: pipelinechannel--gate-verdict
            parameters:
              base_image:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
              config:
                componentInputParameter: pipelinechannel--configure-resolved
              pipelinechannel--image:
                componentInputParameter: pipelinechannel--image
              run:
                runtimeValue:
                  constant: '{{$.pipeline_job_uuid}}'
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 2.0
            backoffMaxDuration: 86400s
            maxRetryCount: 2
          taskInfo:
            name: record-verdict
        report-2:
          cachingOptions: {}
          componentRef:
            name: comp-report-2
          dependentTasks:
          - record-verdict
          inputs:
            artifacts:
              checks:
                componentInputArtifact: pipelinechannel--validate-checks
              dataset:
                componentInputArtifact: pipelinechannel--features-dataset
              evaluation:
                componentInputArtifact: pipelinechannel--evaluate-evaluation
              model_din:
                componentInputArtifact: pipelinechannel--train-din-model
              model_dmr:
                componentInputArtifact: pipelinechannel--train-dmr-model
              model_rib:
                componentInputArtifact: pipelinechannel--train-rib-model
              verdict:
                componentInputArtifact: pipelinechannel--gate-verdict
            parameters:
              base_image:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
              config:
                componentInputParameter: pipelinechannel--configure-resolved
              pipelinechannel--image:
                componentInputParameter: pipelinechannel--image
              run:
                runtimeValue:
                  constant: '{{$.pipeline_job_uuid}}'
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 2.0
            backoffMaxDuration: 86400s
            maxRetryCount: 2
          taskInfo:
            name: report-2
    inputDefinitions:
      artifacts:
        pipelinechannel--evaluate-evaluation:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        pipelinechannel--features-dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        pipelinechannel--gate-verdict:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        pipelinechannel--train-din-model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        pipelinechannel--train-dmr-model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        pipelinechannel--train-rib-model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        pipelinechannel--validate-checks:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
      parameters:
        pipelinechannel--configure-resolved:
          parameterType: STRING
        pipelinechannel--gate-decision:
          parameterType: STRING
        pipelinechannel--image:
          parameterType: STRING
  comp-condition-branches-1:
    dag:
      tasks:
        condition-2:
          componentRef:
            name: comp-condition-2
          inputs:
            artifacts:
              pipelinechannel--evaluate-evaluation:
                componentInputArtifact: pipelinechannel--evaluate-evaluation
              pipelinechannel--features-dataset:
                componentInputArtifact: pipelinechannel--features-dataset
              pipelinechannel--gate-verdict:
                componentInputArtifact: pipelinechannel--gate-verdict
              pipelinechannel--train-din-model:
                componentInputArtifact: pipelinechannel--train-din-model
              pipelinechannel--train-dmr-model:
                componentInputArtifact: pipelinechannel--train-dmr-model
              pipelinechannel--train-rib-model:
                componentInputArtifact: pipelinechannel--train-rib-model
              pipelinechannel--validate-checks:
                componentInputArtifact: pipelinechannel--validate-checks
            parameters:
              pipelinechannel--configure-resolved:
                componentInputParameter: pipelinechannel--configure-resolved
              pipelinechannel--gate-decision:
                componentInputParameter: pipelinechannel--gate-decision
              pipelinechannel--image:
                componentInputParameter: pipelinechannel--image
          taskInfo:
            name: promoted
          triggerPolicy:
            condition: inputs.parameter_values['pipelinechannel--gate-decision'] ==
              'promote'
        condition-3:
          componentRef:
            name: comp-condition-3
          inputs:
            artifacts:
              pipelinechannel--evaluate-evaluation:
                componentInputArtifact: pipelinechannel--evaluate-evaluation
              pipelinechannel--features-dataset:
                componentInputArtifact: pipelinechannel--features-dataset
              pipelinechannel--gate-verdict:
                componentInputArtifact: pipelinechannel--gate-verdict
              pipelinechannel--train-din-model:
                componentInputArtifact: pipelinechannel--train-din-model
              pipelinechannel--train-dmr-model:
                componentInputArtifact: pipelinechannel--train-dmr-model
              pipelinechannel--train-rib-model:
                componentInputArtifact: pipelinechannel--train-rib-model
              pipelinechannel--validate-checks:
                componentInputArtifact: pipelinechannel--validate-checks
            parameters:
              pipelinechannel--configure-resolved:
                componentInputParameter: pipelinechannel--configure-resolved
              pipelinechannel--gate-decision:
                componentInputParameter: pipelinechannel--gate-decision
              pipelinechannel--image:
                componentInputParameter: pipelinechannel--image
          taskInfo:
            name: rejected
          triggerPolicy:
            condition: '!(inputs.parameter_values[''pipelinechannel--gate-decision'']
              == ''promote'')'
    inputDefinitions:
      artifacts:
        pipelinechannel--evaluate-evaluation:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        pipelinechannel--features-dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        pipelinechannel--gate-verdict:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        pipelinechannel--train-din-model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        pipelinechannel--train-dmr-model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        pipelinechannel--train-rib-model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        pipelinechannel--validate-checks:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
      parameters:
        pipelinechannel--configure-resolved:
          parameterType: STRING
        pipelinechannel--gate-decision:
          parameterType: STRING
        pipelinechannel--image:
          parameterType: STRING
  comp-configure:
    executorLabel: exec-configure
    inputDefinitions:
      parameters:
        compiled:
          defaultValue: '{}'
          isOptional: true
          parameterType: STRING
        config:
          parameterType: STRING
        events:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
        impressions:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
        items:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
        run:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
        serving_image:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
        users:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
        workdir:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
    outputDefinitions:
      parameters:
        resolved:
          parameterType: STRING
  comp-deploy:
    executorLabel: exec-deploy
    inputDefinitions:
      artifacts:
        checks:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        evaluation:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        model_din:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        model_dmr:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        model_rib:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        verdict:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
      parameters:
        config:
          parameterType: STRING
        run:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
  comp-evaluate:
    executorLabel: exec-evaluate
    inputDefinitions:
      artifacts:
        dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        model_din:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        model_dmr:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        model_rib:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
      parameters:
        config:
          parameterType: STRING
        standing:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        evaluation:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
  comp-features:
    executorLabel: exec-features
    inputDefinitions:
      parameters:
        config:
          parameterType: STRING
        manifest:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
  comp-gate:
    executorLabel: exec-gate
    inputDefinitions:
      artifacts:
        evaluation:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
      parameters:
        config:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        metrics:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
        verdict:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
      parameters:
        decision:
          parameterType: STRING
  comp-ingest:
    executorLabel: exec-ingest
    inputDefinitions:
      parameters:
        config:
          parameterType: STRING
        run:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
    outputDefinitions:
      artifacts:
        manifest:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
      parameters:
        snapshot:
          parameterType: STRING
  comp-publish:
    executorLabel: exec-publish
    inputDefinitions:
      artifacts:
        dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
      parameters:
        config:
          parameterType: STRING
        manifest:
          parameterType: STRING
        run:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
    outputDefinitions:
      artifacts:
        publication:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
  comp-record-verdict:
    executorLabel: exec-record-verdict
    inputDefinitions:
      artifacts:
        model_din:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        model_dmr:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        model_rib:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        verdict:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
      parameters:
        config:
          parameterType: STRING
        run:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
  comp-report:
    executorLabel: exec-report
    inputDefinitions:
      artifacts:
        checks:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        evaluation:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        model_din:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        model_dmr:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        model_rib:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        verdict:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
      parameters:
        config:
          parameterType: STRING
        run:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
    outputDefinitions:
      artifacts:
        page:
          artifactType:
            schemaTitle: system.HTML
            schemaVersion: 0.0.1
  comp-report-2:
    executorLabel: exec-report-2
    inputDefinitions:
      artifacts:
        checks:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        evaluation:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        model_din:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        model_dmr:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        model_rib:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        verdict:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
      parameters:
        config:
          parameterType: STRING
        run:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
    outputDefinitions:
      artifacts:
        page:
          artifactType:
            schemaTitle: system.HTML
            schemaVersion: 0.0.1
  comp-standing:
    executorLabel: exec-standing
    inputDefinitions:
      parameters:
        config:
          parameterType: STRING
        manifest:
          parameterType: STRING
        run:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
    outputDefinitions:
      artifacts:
        champion:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
      parameters:
        snapshot:
          parameterType: STRING
  comp-train-din:
    executorLabel: exec-train-din
    inputDefinitions:
      artifacts:
        dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
      parameters:
        config:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
  comp-train-dmr:
    executorLabel: exec-train-dmr
    inputDefinitions:
      artifacts:
        dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
      parameters:
        config:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
  comp-train-rib:
    executorLabel: exec-train-rib
    inputDefinitions:
      artifacts:
        dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
      parameters:
        config:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
  comp-validate:
    executorLabel: exec-validate
    inputDefinitions:
      parameters:
        config:
          parameterType: STRING
        manifest:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        checks:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
deploymentSpec:
  executors:
    exec-configure:
      container:
        args:
        - config
        - '{{$.inputs.parameters[''config'']}}'
        - resolved
        - '{{$.outputs.parameters[''resolved''].output_file}}'
        - workdir
        - '{{$.inputs.parameters[''workdir'']}}'
        - serving_image
        - '{{$.inputs.parameters[''serving_image'']}}'
        - compiled
        - '{{$.inputs.parameters[''compiled'']}}'
        - events
        - '{{$.inputs.parameters[''events'']}}'
        - impressions
        - '{{$.inputs.parameters[''impressions'']}}'
        - items
        - '{{$.inputs.parameters[''items'']}}'
        - users
        - '{{$.inputs.parameters[''users'']}}'
        command:
        - seqrank
        - kfp
        - step
        - --
        - configure
        image: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
        resources:
          cpuLimit: 2.0
          cpuRequest: 2.0
          memoryLimit: 8.589934592
          memoryRequest: 8.589934592
          resourceCpuLimit: '2'
          resourceCpuRequest: '2'
          resourceMemoryLimit: 8Gi
          resourceMemoryRequest: 8Gi
    exec-deploy:
      container:
        args:
        - config
        - '{{$.inputs.parameters[''config'']}}'
        - verdict
        - '{{$.inputs.artifacts[''verdict''].path}}'
        - checks
        - '{{$.inputs.artifacts[''checks''].path}}'
        - dataset
        - '{{$.inputs.artifacts[''dataset''].path}}'
        - evaluation
        - '{{$.inputs.artifacts[''evaluation''].path}}'
        - model_din
        - '{{$.inputs.artifacts[''model_din''].path}}'
        - model_dmr
        - '{{$.inputs.artifacts[''model_dmr''].path}}'
        - model_rib
        - '{{$.inputs.artifacts[''model_rib''].path}}'
        command:
        - seqrank
        - kfp
        - step
        - --
        - deploy
        image: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
        resources:
          cpuLimit: 2.0
          cpuRequest: 2.0
          memoryLimit: 8.589934592
          memoryRequest: 8.589934592
          resourceCpuLimit: '2'
          resourceCpuRequest: '2'
          resourceMemoryLimit: 8Gi
          resourceMemoryRequest: 8Gi
    exec-evaluate:
      container:
        args:
        - config
        - '{{$.inputs.parameters[''config'']}}'
        - standing
        - '{{$.inputs.parameters[''standing'']}}'
        - dataset
        - '{{$.inputs.artifacts[''dataset''].path}}'
        - out
        - '{{$.outputs.artifacts[''evaluation''].path}}'
        - model_din
        - '{{$.inputs.artifacts[''model_din''].path}}'
        - model_dmr
        - '{{$.inputs.artifacts[''model_dmr''].path}}'
        - model_rib
        - '{{$.inputs.artifacts[''model_rib''].path}}'
        command:
        - seqrank
        - kfp
        - step
        - --
        - evaluate
        image: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
        resources:
          cpuLimit: 2.0
          cpuRequest: 2.0
          memoryLimit: 8.589934592
          memoryRequest: 8.589934592
          resourceCpuLimit: '2'
          resourceCpuRequest: '2'
          resourceMemoryLimit: 8Gi
          resourceMemoryRequest: 8Gi
    exec-features:
      container:
        args:
        - config
        - '{{$.inputs.parameters[''config'']}}'
        - manifest
        - '{{$.inputs.parameters[''manifest'']}}'
        - out
        - '{{$.outputs.artifacts[''dataset''].path}}'
        command:
        - seqrank
        - kfp
        - step
        - --
        - features
        image: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
        resources:
          cpuLimit: 2.0
          cpuRequest: 2.0
          memoryLimit: 8.589934592
          memoryRequest: 8.589934592
          resourceCpuLimit: '2'
          resourceCpuRequest: '2'
          resourceMemoryLimit: 8Gi
          resourceMemoryRequest: 8Gi
    exec-gate:
      container:
        args:
        - config
        - '{{$.inputs.parameters[''config'']}}'
        - evaluation
        - '{{$.inputs.artifacts[''evaluation''].path}}'
        - out
        - '{{$.outputs.artifacts[''verdict''].path}}'
        - decision
        - '{{$.outputs.parameters[''decision''].output_file}}'
        - metrics
        - '{{$.outputs.artifacts[''metrics''].path}}'
        - executor
        - '{{$}}'
        command:
        - seqrank
        - kfp
        - step
        - --
        - gate
        image: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
        resources:
          cpuLimit: 2.0
          cpuRequest: 2.0
          memoryLimit: 8.589934592
          memoryRequest: 8.589934592
          resourceCpuLimit: '2'
          resourceCpuRequest: '2'
          resourceMemoryLimit: 8Gi
          resourceMemoryRequest: 8Gi
    exec-ingest:
      container:
        args:
        - config
        - '{{$.inputs.parameters[''config'']}}'
        - out
        - '{{$.outputs.artifacts[''manifest''].path}}'
        - snapshot
        - '{{$.outputs.parameters[''snapshot''].output_file}}'
        command:
        - seqrank
        - kfp
        - step
        - --
        - ingest
        image: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
        resources:
          cpuLimit: 2.0
          cpuRequest: 2.0
          memoryLimit: 8.589934592
          memoryRequest: 8.589934592
          resourceCpuLimit: '2'
          resourceCpuRequest: '2'
          resourceMemoryLimit: 8Gi
          resourceMemoryRequest: 8Gi
    exec-publish:
      container:
        args:
        - config
        - '{{$.inputs.parameters[''config'']}}'
        - manifest
        - '{{$.inputs.parameters[''manifest'']}}'
        - dataset
        - '{{$.inputs.artifacts[''dataset''].path}}'
        - out
        - '{{$.outputs.artifacts[''publication''].path}}'
        command:
        - seqrank
        - kfp
        - step
        - --
        - publish
        image: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
        resources:
          cpuLimit: 2.0
          cpuRequest: 2.0
          memoryLimit: 8.589934592
          memoryRequest: 8.589934592
          resourceCpuLimit: '2'
          resourceCpuRequest: '2'
          resourceMemoryLimit: 8Gi
          resourceMemoryRequest: 8Gi
    exec-record-verdict:
      container:
        args:
        - config
        - '{{$.inputs.parameters[''config'']}}'
        - verdict
        - '{{$.inputs.artifacts[''verdict''].path}}'
        - model_din
        - '{{$.inputs.artifacts[''model_din''].path}}'
        - model_dmr
        - '{{$.inputs.artifacts[''model_dmr''].path}}'
        - model_rib
        - '{{$.inputs.artifacts[''model_rib''].path}}'
        command:
        - seqrank
        - kfp
        - step
        - --
        - deploy
        image: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
        resources:
          cpuLimit: 2.0
          cpuRequest: 2.0
          memoryLimit: 8.589934592
          memoryRequest: 8.589934592
          resourceCpuLimit: '2'
          resourceCpuRequest: '2'
          resourceMemoryLimit: 8Gi
          resourceMemoryRequest: 8Gi
    exec-report:
      container:
        args:
        - config
        - '{{$.inputs.parameters[''config'']}}'
        - page
        - '{{$.outputs.artifacts[''page''].path}}'
        - checks
        - '{{$.inputs.artifacts[''checks''].path}}'
        - dataset
        - '{{$.inputs.artifacts[''dataset''].path}}'
        - evaluation
        - '{{$.inputs.artifacts[''evaluation''].path}}'
        - verdict
        - '{{$.inputs.artifacts[''verdict''].path}}'
        - model_din
        - '{{$.inputs.artifacts[''model_din''].path}}'
        - model_dmr
        - '{{$.inputs.artifacts[''model_dmr''].path}}'
        - model_rib
        - '{{$.inputs.artifacts[''model_rib''].path}}'
        command:
        - seqrank
        - kfp
        - step
        - --
        - report
        image: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
        resources:
          cpuLimit: 2.0
          cpuRequest: 2.0
          memoryLimit: 8.589934592
          memoryRequest: 8.589934592
          resourceCpuLimit: '2'
          resourceCpuRequest: '2'
          resourceMemoryLimit: 8Gi
          resourceMemoryRequest: 8Gi
    exec-report-2:
      container:
        args:
        - config
        - '{{$.inputs.parameters[''config'']}}'
        - page
        - '{{$.outputs.artifacts[''page''].path}}'
        - checks
        - '{{$.inputs.artifacts[''checks''].path}}'
        - dataset
        - '{{$.inputs.artifacts[''dataset''].path}}'
        - evaluation
        - '{{$.inputs.artifacts[''evaluation''].path}}'
        - verdict
        - '{{$.inputs.artifacts[''verdict''].path}}'
        - model_din
        - '{{$.inputs.artifacts[''model_din''].path}}'
        - model_dmr
        - '{{$.inputs.artifacts[''model_dmr''].path}}'
        - model_rib
        - '{{$.inputs.artifacts[''model_rib''].path}}'
        command:
        - seqrank
        - kfp
        - step
        - --
        - report
        image: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
        resources:
          cpuLimit: 2.0
          cpuRequest: 2.0
          memoryLimit: 8.589934592
          memoryRequest: 8.589934592
          resourceCpuLimit: '2'
          resourceCpuRequest: '2'
          resourceMemoryLimit: 8Gi
          resourceMemoryRequest: 8Gi
    exec-standing:
      container:
        args:
        - config
        - '{{$.inputs.parameters[''config'']}}'
        - manifest
        - '{{$.inputs.parameters[''manifest'']}}'
        - out
        - '{{$.outputs.artifacts[''champion''].path}}'
        - snapshot
        - '{{$.outputs.parameters[''snapshot''].output_file}}'
        command:
        - seqrank
        - kfp
        - step
        - --
        - standing
        image: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
        resources:
          cpuLimit: 2.0
          cpuRequest: 2.0
          memoryLimit: 8.589934592
          memoryRequest: 8.589934592
          resourceCpuLimit: '2'
          resourceCpuRequest: '2'
          resourceMemoryLimit: 8Gi
          resourceMemoryRequest: 8Gi
    exec-train-din:
      container:
        args:
        - config
        - '{{$.inputs.parameters[''config'']}}'
        - model
        - din
        - dataset
        - '{{$.inputs.artifacts[''dataset''].path}}'
        - out
        - '{{$.outputs.artifacts[''model''].path}}'
        command:
        - seqrank
        - kfp
        - step
        - --
        - train
        image: '{{$.inputs.parameters[''pipelinechannel--gpu_image'']}}'
        resources:
          accelerator:
            count: '1'
            resourceCount: '1'
            resourceType: nvidia.com/gpu
            type: nvidia.com/gpu
          cpuLimit: 4.0
          cpuRequest: 4.0
          memoryLimit: 17.179869184
          memoryRequest: 17.179869184
          resourceCpuLimit: '4'
          resourceCpuRequest: '4'
          resourceMemoryLimit: 16Gi
          resourceMemoryRequest: 16Gi
    exec-train-dmr:
      container:
        args:
        - config
        - '{{$.inputs.parameters[''config'']}}'
        - model
        - dmr
        - dataset
        - '{{$.inputs.artifacts[''dataset''].path}}'
        - out
        - '{{$.outputs.artifacts[''model''].path}}'
        command:
        - seqrank
        - kfp
        - step
        - --
        - train
        image: '{{$.inputs.parameters[''pipelinechannel--gpu_image'']}}'
        resources:
          accelerator:
            count: '1'
            resourceCount: '1'
            resourceType: nvidia.com/gpu
            type: nvidia.com/gpu
          cpuLimit: 4.0
          cpuRequest: 4.0
          memoryLimit: 17.179869184
          memoryRequest: 17.179869184
          resourceCpuLimit: '4'
          resourceCpuRequest: '4'
          resourceMemoryLimit: 16Gi
          resourceMemoryRequest: 16Gi
    exec-train-rib:
      container:
        args:
        - config
        - '{{$.inputs.parameters[''config'']}}'
        - model
        - rib
        - dataset
        - '{{$.inputs.artifacts[''dataset''].path}}'
        - out
        - '{{$.outputs.artifacts[''model''].path}}'
        command:
        - seqrank
        - kfp
        - step
        - --
        - train
        image: '{{$.inputs.parameters[''pipelinechannel--gpu_image'']}}'
        resources:
          accelerator:
            count: '1'
            resourceCount: '1'
            resourceType: nvidia.com/gpu
            type: nvidia.com/gpu
          cpuLimit: 4.0
          cpuRequest: 4.0
          memoryLimit: 17.179869184
          memoryRequest: 17.179869184
          resourceCpuLimit: '4'
          resourceCpuRequest: '4'
          resourceMemoryLimit: 16Gi
          resourceMemoryRequest: 16Gi
    exec-validate:
      container:
        args:
        - config
        - '{{$.inputs.parameters[''config'']}}'
        - manifest
        - '{{$.inputs.parameters[''manifest'']}}'
        - out
        - '{{$.outputs.artifacts[''checks''].path}}'
        command:
        - seqrank
        - kfp
        - step
        - --
        - validate
        image: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
        resources:
          cpuLimit: 2.0
          cpuRequest: 2.0
          memoryLimit: 8.589934592
          memoryRequest: 8.589934592
          resourceCpuLimit: '2'
          resourceCpuRequest: '2'
          resourceMemoryLimit: 8Gi
          resourceMemoryRequest: 8Gi
pipelineInfo:
  description: Trains ranking models on a behaviour log, and serves the best if it
    beats the champion.
  name: seqrank
root:
  dag:
    tasks:
      condition-branches-1:
        componentRef:
          name: comp-condition-branches-1
        dependentTasks:
        - configure
        - evaluate
        - features
        - gate
        - publish
        - train-din
        - train-dmr
        - train-rib
        - validate
        inputs:
          artifacts:
            pipelinechannel--evaluate-evaluation:
              taskOutputArtifact:
                outputArtifactKey: evaluation
                producerTask: evaluate
            pipelinechannel--features-dataset:
              taskOutputArtifact:
                outputArtifactKey: dataset
                producerTask: features
            pipelinechannel--gate-verdict:
              taskOutputArtifact:
                outputArtifactKey: verdict
                producerTask: gate
            pipelinechannel--train-din-model:
              taskOutputArtifact:
                outputArtifactKey: model
                producerTask: train-din
            pipelinechannel--train-dmr-model:
              taskOutputArtifact:
                outputArtifactKey: model
                producerTask: train-dmr
            pipelinechannel--train-rib-model:
              taskOutputArtifact:
                outputArtifactKey: model
                producerTask: train-rib
            pipelinechannel--validate-checks:
              taskOutputArtifact:
                outputArtifactKey: checks
                producerTask: validate
          parameters:
            pipelinechannel--configure-resolved:
              taskOutputParameter:
                outputParameterKey: resolved
                producerTask: configure
            pipelinechannel--gate-decision:
              taskOutputParameter:
                outputParameterKey: decision
                producerTask: gate
            pipelinechannel--image:
              componentInputParameter: image
        taskInfo:
          name: condition-branches-1
      configure:
        cachingOptions: {}
        componentRef:
          name: comp-configure
        inputs:
          parameters:
            base_image:
              runtimeValue:
                constant: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
            compiled:
              runtimeValue:
                constant: '{"train.models": ["din", "dmr", "rib"], "cluster.pods.retries":
                  2, "cluster.pods.pull_secrets": [], "cluster.pods.steps.cpu": "2",
                  "cluster.pods.steps.memory": "8Gi", "cluster.pods.steps.node_selector":
                  {}, "cluster.pods.steps.tolerations": [], "cluster.pods.train.cpu":
                  "4", "cluster.pods.train.memory": "16Gi", "cluster.pods.train.node_selector":
                  {}, "cluster.pods.train.tolerations": [], "cluster.pods.train.gpu":
                  true, "cluster.pods.train.accelerator": "nvidia.com/gpu", "cluster.pods.train.shared_memory":
                  "2Gi", "cluster.pods.train.nodes": 1, "cluster.pods.train.processes":
                  1, "cluster.pods.train.runtime": "seqrank", "cluster.pods.train.deadline_hours":
                  24.0, "cluster.pods.train.job_labels": {}}'
            config:
              componentInputParameter: config
            events:
              componentInputParameter: events
            impressions:
              componentInputParameter: impressions
            items:
              componentInputParameter: items
            pipelinechannel--image:
              componentInputParameter: image
            run:
              runtimeValue:
                constant: '{{$.pipeline_job_uuid}}'
            serving_image:
              componentInputParameter: serving_image
            users:
              componentInputParameter: users
            workdir:
              componentInputParameter: workdir
        retryPolicy:
          backoffDuration: 30s
          backoffFactor: 2.0
          backoffMaxDuration: 86400s
          maxRetryCount: 2
        taskInfo:
          name: configure
      evaluate:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-evaluate
        dependentTasks:
        - configure
        - features
        - standing
        - train-din
        - train-dmr
        - train-rib
        inputs:
          artifacts:
            dataset:
              taskOutputArtifact:
                outputArtifactKey: dataset
                producerTask: features
            model_din:
              taskOutputArtifact:
                outputArtifactKey: model
                producerTask: train-din
            model_dmr:
              taskOutputArtifact:
                outputArtifactKey: model
                producerTask: train-dmr
            model_rib:
              taskOutputArtifact:
                outputArtifactKey: model
                producerTask: train-rib
          parameters:
            base_image:
              runtimeValue:
                constant: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
            config:
              taskOutputParameter:
                outputParameterKey: resolved
                producerTask: configure
            pipelinechannel--image:
              componentInputParameter: image
            standing:
              taskOutputParameter:
                outputParameterKey: snapshot
                producerTask: standing
        retryPolicy:
          backoffDuration: 30s
          backoffFactor: 2.0
          backoffMaxDuration: 86400s
          maxRetryCount: 2
        taskInfo:
          name: evaluate
      features:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-features
        dependentTasks:
        - configure
        - ingest
        - validate
        inputs:
          parameters:
            base_image:
              runtimeValue:
                constant: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
            config:
              taskOutputParameter:
                outputParameterKey: resolved
                producerTask: configure
            manifest:
              taskOutputParameter:
                outputParameterKey: snapshot
                producerTask: ingest
            pipelinechannel--image:
              componentInputParameter: image
        retryPolicy:
          backoffDuration: 30s
          backoffFactor: 2.0
          backoffMaxDuration: 86400s
          maxRetryCount: 2
        taskInfo:
          name: features
      gate:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-gate
        dependentTasks:
        - configure
        - evaluate
        inputs:
          artifacts:
            evaluation:
              taskOutputArtifact:
                outputArtifactKey: evaluation
                producerTask: evaluate
          parameters:
            base_image:
              runtimeValue:
                constant: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
            config:
              taskOutputParameter:
                outputParameterKey: resolved
                producerTask: configure
            pipelinechannel--image:
              componentInputParameter: image
        retryPolicy:
          backoffDuration: 30s
          backoffFactor: 2.0
          backoffMaxDuration: 86400s
          maxRetryCount: 2
        taskInfo:
          name: gate
      ingest:
        cachingOptions: {}
        componentRef:
          name: comp-ingest
        dependentTasks:
        - configure
        inputs:
          parameters:
            base_image:
              runtimeValue:
                constant: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
            config:
              taskOutputParameter:
                outputParameterKey: resolved
                producerTask: configure
            pipelinechannel--image:
              componentInputParameter: image
            run:
              runtimeValue:
                constant: '{{$.pipeline_job_uuid}}'
        retryPolicy:
          backoffDuration: 30s
          backoffFactor: 2.0
          backoffMaxDuration: 86400s
          maxRetryCount: 2
        taskInfo:
          name: ingest
      publish:
        cachingOptions: {}
        componentRef:
          name: comp-publish
        dependentTasks:
        - configure
        - features
        - ingest
        inputs:
          artifacts:
            dataset:
              taskOutputArtifact:
                outputArtifactKey: dataset
                producerTask: features
          parameters:
            base_image:
              runtimeValue:
                constant: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
            config:
              taskOutputParameter:
                outputParameterKey: resolved
                producerTask: configure
            manifest:
              taskOutputParameter:
                outputParameterKey: snapshot
                producerTask: ingest
            pipelinechannel--image:
              componentInputParameter: image
            run:
              runtimeValue:
                constant: '{{$.pipeline_job_uuid}}'
        retryPolicy:
          backoffDuration: 30s
          backoffFactor: 2.0
          backoffMaxDuration: 86400s
          maxRetryCount: 2
        taskInfo:
          name: publish
      standing:
        cachingOptions: {}
        componentRef:
          name: comp-standing
        dependentTasks:
        - configure
        - ingest
        - publish
        - train-din
        - train-dmr
        - train-rib
        inputs:
          parameters:
            base_image:
              runtimeValue:
                constant: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
            config:
              taskOutputParameter:
                outputParameterKey: resolved
                producerTask: configure
            manifest:
              taskOutputParameter:
                outputParameterKey: snapshot
                producerTask: ingest
            pipelinechannel--image:
              componentInputParameter: image
            run:
              runtimeValue:
                constant: '{{$.pipeline_job_uuid}}'
        retryPolicy:
          backoffDuration: 30s
          backoffFactor: 2.0
          backoffMaxDuration: 86400s
          maxRetryCount: 2
        taskInfo:
          name: standing
      train-din:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-train-din
        dependentTasks:
        - configure
        - features
        inputs:
          artifacts:
            dataset:
              taskOutputArtifact:
                outputArtifactKey: dataset
                producerTask: features
          parameters:
            base_image:
              runtimeValue:
                constant: '{{$.inputs.parameters[''pipelinechannel--gpu_image'']}}'
            config:
              taskOutputParameter:
                outputParameterKey: resolved
                producerTask: configure
            pipelinechannel--gpu_image:
              componentInputParameter: gpu_image
        retryPolicy:
          backoffDuration: 30s
          backoffFactor: 2.0
          backoffMaxDuration: 86400s
          maxRetryCount: 2
        taskInfo:
          name: train-din
      train-dmr:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-train-dmr
        dependentTasks:
        - configure
        - features
        inputs:
          artifacts:
            dataset:
              taskOutputArtifact:
                outputArtifactKey: dataset
                producerTask: features
          parameters:
            base_image:
              runtimeValue:
                constant: '{{$.inputs.parameters[''pipelinechannel--gpu_image'']}}'
            config:
              taskOutputParameter:
                outputParameterKey: resolved
                producerTask: configure
            pipelinechannel--gpu_image:
              componentInputParameter: gpu_image
        retryPolicy:
          backoffDuration: 30s
          backoffFactor: 2.0
          backoffMaxDuration: 86400s
          maxRetryCount: 2
        taskInfo:
          name: train-dmr
      train-rib:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-train-rib
        dependentTasks:
        - configure
        - features
        inputs:
          artifacts:
            dataset:
              taskOutputArtifact:
                outputArtifactKey: dataset
                producerTask: features
          parameters:
            base_image:
              runtimeValue:
                constant: '{{$.inputs.parameters[''pipelinechannel--gpu_image'']}}'
            config:
              taskOutputParameter:
                outputParameterKey: resolved
                producerTask: configure
            pipelinechannel--gpu_image:
              componentInputParameter: gpu_image
        retryPolicy:
          backoffDuration: 30s
          backoffFactor: 2.0
          backoffMaxDuration: 86400s
          maxRetryCount: 2
        taskInfo:
          name: train-rib
      validate:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-validate
        dependentTasks:
        - configure
        - ingest
        inputs:
          parameters:
            base_image:
              runtimeValue:
                constant: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
            config:
              taskOutputParameter:
                outputParameterKey: resolved
                producerTask: configure
            manifest:
              taskOutputParameter:
                outputParameterKey: snapshot
                producerTask: ingest
            pipelinechannel--image:
              componentInputParameter: image
        retryPolicy:
          backoffDuration: 30s
          backoffFactor: 2.0
          backoffMaxDuration: 86400s
          maxRetryCount: 2
        taskInfo:
          name: validate
  inputDefinitions:
    parameters:
      config:
        defaultValue: ''
        description: The text of params.yaml. The parameters below override it where
          they are not empty.
        isOptional: true
        parameterType: STRING
      events:
        defaultValue: ''
        description: 'What users did: an s3://, gs:// or az:// file, folder or pattern,
          or a database''s URL.'
        isOptional: true
        parameterType: STRING
      gpu_image:
        defaultValue: seqrank-pipeline:0.1.0-cuda
        description: Its CUDA build, for training on GPUs.
        isOptional: true
        parameterType: STRING
      image:
        defaultValue: seqrank-pipeline:0.1.0
        description: The pipeline image.
        isOptional: true
        parameterType: STRING
      impressions:
        defaultValue: ''
        description: What users were shown.
        isOptional: true
        parameterType: STRING
      items:
        defaultValue: ''
        description: Item attributes.
        isOptional: true
        parameterType: STRING
      serving_image:
        defaultValue: ''
        description: The serving image. With one, a promotion applies the service's
          manifests.
        isOptional: true
        parameterType: STRING
      users:
        defaultValue: ''
        description: User profiles.
        isOptional: true
        parameterType: STRING
      workdir:
        defaultValue: ''
        description: The workspace, as an s3:// URL.
        isOptional: true
        parameterType: STRING
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
---
platforms:
  kubernetes:
    deploymentSpec:
      executors:
        exec-configure:
          fieldPathAsEnv:
          - fieldPath: metadata.labels['pipeline/runid']
            name: SEQRANK_RUN_ID
          - fieldPath: metadata.name
            name: SEQRANK_POD_NAME
          - fieldPath: metadata.uid
            name: SEQRANK_POD_UID
          secretAsEnv:
          - keyToEnv:
            - envVar: SEQRANK_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: SEQRANK_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: SEQRANK_AWS_SESSION_TOKEN
              secretKey: AWS_SESSION_TOKEN
            - envVar: SEQRANK_AWS_ENDPOINT_URL
              secretKey: AWS_ENDPOINT_URL
            - envVar: SEQRANK_AWS_DEFAULT_REGION
              secretKey: AWS_DEFAULT_REGION
            optional: true
            secretName: seqrank-storage
            secretNameParameter:
              runtimeValue:
                constant: seqrank-storage
          - keyToEnv:
            - envVar: SEQRANK_REDIS_URL
              secretKey: SEQRANK_REDIS_URL
            - envVar: SEQRANK_REDIS_PASSWORD
              secretKey: SEQRANK_REDIS_PASSWORD
            - envVar: SEQRANK_REDIS_CA
              secretKey: SEQRANK_REDIS_CA
            optional: true
            secretName: seqrank-redis
            secretNameParameter:
              runtimeValue:
                constant: seqrank-redis
        exec-deploy:
          fieldPathAsEnv:
          - fieldPath: metadata.labels['pipeline/runid']
            name: SEQRANK_RUN_ID
          - fieldPath: metadata.name
            name: SEQRANK_POD_NAME
          - fieldPath: metadata.uid
            name: SEQRANK_POD_UID
          secretAsEnv:
          - keyToEnv:
            - envVar: SEQRANK_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: SEQRANK_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: SEQRANK_AWS_SESSION_TOKEN
              secretKey: AWS_SESSION_TOKEN
            - envVar: SEQRANK_AWS_ENDPOINT_URL
              secretKey: AWS_ENDPOINT_URL
            - envVar: SEQRANK_AWS_DEFAULT_REGION
              secretKey: AWS_DEFAULT_REGION
            optional: true
            secretName: seqrank-storage
            secretNameParameter:
              runtimeValue:
                constant: seqrank-storage
          - keyToEnv:
            - envVar: SEQRANK_REDIS_URL
              secretKey: SEQRANK_REDIS_URL
            - envVar: SEQRANK_REDIS_PASSWORD
              secretKey: SEQRANK_REDIS_PASSWORD
            - envVar: SEQRANK_REDIS_CA
              secretKey: SEQRANK_REDIS_CA
            optional: true
            secretName: seqrank-redis
            secretNameParameter:
              runtimeValue:
                constant: seqrank-redis
        exec-evaluate:
          fieldPathAsEnv:
          - fieldPath: metadata.labels['pipeline/runid']
            name: SEQRANK_RUN_ID
          - fieldPath: metadata.name
            name: SEQRANK_POD_NAME
          - fieldPath: metadata.uid
            name: SEQRANK_POD_UID
          secretAsEnv:
          - keyToEnv:
            - envVar: SEQRANK_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: SEQRANK_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: SEQRANK_AWS_SESSION_TOKEN
              secretKey: AWS_SESSION_TOKEN
            - envVar: SEQRANK_AWS_ENDPOINT_URL
              secretKey: AWS_ENDPOINT_URL
            - envVar: SEQRANK_AWS_DEFAULT_REGION
              secretKey: AWS_DEFAULT_REGION
            optional: true
            secretName: seqrank-storage
            secretNameParameter:
              runtimeValue:
                constant: seqrank-storage
        exec-features:
          fieldPathAsEnv:
          - fieldPath: metadata.labels['pipeline/runid']
            name: SEQRANK_RUN_ID
          - fieldPath: metadata.name
            name: SEQRANK_POD_NAME
          - fieldPath: metadata.uid
            name: SEQRANK_POD_UID
          secretAsEnv:
          - keyToEnv:
            - envVar: SEQRANK_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: SEQRANK_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: SEQRANK_AWS_SESSION_TOKEN
              secretKey: AWS_SESSION_TOKEN
            - envVar: SEQRANK_AWS_ENDPOINT_URL
              secretKey: AWS_ENDPOINT_URL
            - envVar: SEQRANK_AWS_DEFAULT_REGION
              secretKey: AWS_DEFAULT_REGION
            optional: true
            secretName: seqrank-storage
            secretNameParameter:
              runtimeValue:
                constant: seqrank-storage
        exec-gate:
          fieldPathAsEnv:
          - fieldPath: metadata.labels['pipeline/runid']
            name: SEQRANK_RUN_ID
          - fieldPath: metadata.name
            name: SEQRANK_POD_NAME
          - fieldPath: metadata.uid
            name: SEQRANK_POD_UID
          secretAsEnv:
          - keyToEnv:
            - envVar: SEQRANK_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: SEQRANK_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: SEQRANK_AWS_SESSION_TOKEN
              secretKey: AWS_SESSION_TOKEN
            - envVar: SEQRANK_AWS_ENDPOINT_URL
              secretKey: AWS_ENDPOINT_URL
            - envVar: SEQRANK_AWS_DEFAULT_REGION
              secretKey: AWS_DEFAULT_REGION
            optional: true
            secretName: seqrank-storage
            secretNameParameter:
              runtimeValue:
                constant: seqrank-storage
        exec-ingest:
          fieldPathAsEnv:
          - fieldPath: metadata.labels['pipeline/runid']
            name: SEQRANK_RUN_ID
          - fieldPath: metadata.name
            name: SEQRANK_POD_NAME
          - fieldPath: metadata.uid
            name: SEQRANK_POD_UID
          secretAsEnv:
          - keyToEnv:
            - envVar: SEQRANK_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: SEQRANK_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: SEQRANK_AWS_SESSION_TOKEN
              secretKey: AWS_SESSION_TOKEN
            - envVar: SEQRANK_AWS_ENDPOINT_URL
              secretKey: AWS_ENDPOINT_URL
            - envVar: SEQRANK_AWS_DEFAULT_REGION
              secretKey: AWS_DEFAULT_REGION
            optional: true
            secretName: seqrank-storage
            secretNameParameter:
              runtimeValue:
                constant: seqrank-storage
          - keyToEnv:
            - envVar: SEQRANK_REDIS_URL
              secretKey: SEQRANK_REDIS_URL
            - envVar: SEQRANK_REDIS_PASSWORD
              secretKey: SEQRANK_REDIS_PASSWORD
            - envVar: SEQRANK_REDIS_CA
              secretKey: SEQRANK_REDIS_CA
            optional: true
            secretName: seqrank-redis
            secretNameParameter:
              runtimeValue:
                constant: seqrank-redis
          - keyToEnv:
            - envVar: SEQRANK_AZURE_STORAGE_CONNECTION_STRING
              secretKey: AZURE_STORAGE_CONNECTION_STRING
            - envVar: SEQRANK_AZURE_STORAGE_ACCOUNT_NAME
              secretKey: AZURE_STORAGE_ACCOUNT_NAME
            - envVar: SEQRANK_AZURE_STORAGE_ACCOUNT_KEY
              secretKey: AZURE_STORAGE_ACCOUNT_KEY
            - envVar: SEQRANK_AZURE_STORAGE_SAS_TOKEN
              secretKey: AZURE_STORAGE_SAS_TOKEN
            - envVar: SEQRANK_AZURE_STORAGE_TENANT_ID
              secretKey: AZURE_STORAGE_TENANT_ID
            - envVar: SEQRANK_AZURE_STORAGE_CLIENT_ID
              secretKey: AZURE_STORAGE_CLIENT_ID
            - envVar: SEQRANK_AZURE_STORAGE_CLIENT_SECRET
              secretKey: AZURE_STORAGE_CLIENT_SECRET
            - envVar: SEQRANK_GCS_KEY
              secretKey: SEQRANK_GCS_KEY
            - envVar: SEQRANK_SQL_PASSWORD
              secretKey: SEQRANK_SQL_PASSWORD
            - envVar: SEQRANK_SQL_PASSWORD_EVENTS
              secretKey: SEQRANK_SQL_PASSWORD_EVENTS
            - envVar: SEQRANK_SQL_PASSWORD_IMPRESSIONS
              secretKey: SEQRANK_SQL_PASSWORD_IMPRESSIONS
            - envVar: SEQRANK_SQL_PASSWORD_ITEMS
              secretKey: SEQRANK_SQL_PASSWORD_ITEMS
            - envVar: SEQRANK_SQL_PASSWORD_USERS
              secretKey: SEQRANK_SQL_PASSWORD_USERS
            optional: true
            secretName: seqrank-sources
            secretNameParameter:
              runtimeValue:
                constant: seqrank-sources
        exec-publish:
          fieldPathAsEnv:
          - fieldPath: metadata.labels['pipeline/runid']
            name: SEQRANK_RUN_ID
          - fieldPath: metadata.name
            name: SEQRANK_POD_NAME
          - fieldPath: metadata.uid
            name: SEQRANK_POD_UID
          secretAsEnv:
          - keyToEnv:
            - envVar: SEQRANK_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: SEQRANK_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: SEQRANK_AWS_SESSION_TOKEN
              secretKey: AWS_SESSION_TOKEN
            - envVar: SEQRANK_AWS_ENDPOINT_URL
              secretKey: AWS_ENDPOINT_URL
            - envVar: SEQRANK_AWS_DEFAULT_REGION
              secretKey: AWS_DEFAULT_REGION
            optional: true
            secretName: seqrank-storage
            secretNameParameter:
              runtimeValue:
                constant: seqrank-storage
          - keyToEnv:
            - envVar: SEQRANK_REDIS_URL
              secretKey: SEQRANK_REDIS_URL
            - envVar: SEQRANK_REDIS_PASSWORD
              secretKey: SEQRANK_REDIS_PASSWORD
            - envVar: SEQRANK_REDIS_CA
              secretKey: SEQRANK_REDIS_CA
            optional: true
            secretName: seqrank-redis
            secretNameParameter:
              runtimeValue:
                constant: seqrank-redis
        exec-record-verdict:
          fieldPathAsEnv:
          - fieldPath: metadata.labels['pipeline/runid']
            name: SEQRANK_RUN_ID
          - fieldPath: metadata.name
            name: SEQRANK_POD_NAME
          - fieldPath: metadata.uid
            name: SEQRANK_POD_UID
          secretAsEnv:
          - keyToEnv:
            - envVar: SEQRANK_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: SEQRANK_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: SEQRANK_AWS_SESSION_TOKEN
              secretKey: AWS_SESSION_TOKEN
            - envVar: SEQRANK_AWS_ENDPOINT_URL
              secretKey: AWS_ENDPOINT_URL
            - envVar: SEQRANK_AWS_DEFAULT_REGION
              secretKey: AWS_DEFAULT_REGION
            optional: true
            secretName: seqrank-storage
            secretNameParameter:
              runtimeValue:
                constant: seqrank-storage
          - keyToEnv:
            - envVar: SEQRANK_REDIS_URL
              secretKey: SEQRANK_REDIS_URL
            - envVar: SEQRANK_REDIS_PASSWORD
              secretKey: SEQRANK_REDIS_PASSWORD
            - envVar: SEQRANK_REDIS_CA
              secretKey: SEQRANK_REDIS_CA
            optional: true
            secretName: seqrank-redis
            secretNameParameter:
              runtimeValue:
                constant: seqrank-redis
        exec-report:
          fieldPathAsEnv:
          - fieldPath: metadata.labels['pipeline/runid']
            name: SEQRANK_RUN_ID
          - fieldPath: metadata.name
            name: SEQRANK_POD_NAME
          - fieldPath: metadata.uid
            name: SEQRANK_POD_UID
          secretAsEnv:
          - keyToEnv:
            - envVar: SEQRANK_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: SEQRANK_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: SEQRANK_AWS_SESSION_TOKEN
              secretKey: AWS_SESSION_TOKEN
            - envVar: SEQRANK_AWS_ENDPOINT_URL
              secretKey: AWS_ENDPOINT_URL
            - envVar: SEQRANK_AWS_DEFAULT_REGION
              secretKey: AWS_DEFAULT_REGION
            optional: true
            secretName: seqrank-storage
            secretNameParameter:
              runtimeValue:
                constant: seqrank-storage
          - keyToEnv:
            - envVar: SEQRANK_REDIS_URL
              secretKey: SEQRANK_REDIS_URL
            - envVar: SEQRANK_REDIS_PASSWORD
              secretKey: SEQRANK_REDIS_PASSWORD
            - envVar: SEQRANK_REDIS_CA
              secretKey: SEQRANK_REDIS_CA
            optional: true
            secretName: seqrank-redis
            secretNameParameter:
              runtimeValue:
                constant: seqrank-redis
        exec-report-2:
          fieldPathAsEnv:
          - fieldPath: metadata.labels['pipeline/runid']
            name: SEQRANK_RUN_ID
          - fieldPath: metadata.name
            name: SEQRANK_POD_NAME
          - fieldPath: metadata.uid
            name: SEQRANK_POD_UID
          secretAsEnv:
          - keyToEnv:
            - envVar: SEQRANK_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: SEQRANK_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: SEQRANK_AWS_SESSION_TOKEN
              secretKey: AWS_SESSION_TOKEN
            - envVar: SEQRANK_AWS_ENDPOINT_URL
              secretKey: AWS_ENDPOINT_URL
            - envVar: SEQRANK_AWS_DEFAULT_REGION
              secretKey: AWS_DEFAULT_REGION
            optional: true
            secretName: seqrank-storage
            secretNameParameter:
              runtimeValue:
                constant: seqrank-storage
          - keyToEnv:
            - envVar: SEQRANK_REDIS_URL
              secretKey: SEQRANK_REDIS_URL
            - envVar: SEQRANK_REDIS_PASSWORD
              secretKey: SEQRANK_REDIS_PASSWORD
            - envVar: SEQRANK_REDIS_CA
              secretKey: SEQRANK_REDIS_CA
            optional: true
            secretName: seqrank-redis
            secretNameParameter:
              runtimeValue:
                constant: seqrank-redis
        exec-standing:
          fieldPathAsEnv:
          - fieldPath: metadata.labels['pipeline/runid']
            name: SEQRANK_RUN_ID
          - fieldPath: metadata.name
            name: SEQRANK_POD_NAME
          - fieldPath: metadata.uid
            name: SEQRANK_POD_UID
          secretAsEnv:
          - keyToEnv:
            - envVar: SEQRANK_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: SEQRANK_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: SEQRANK_AWS_SESSION_TOKEN
              secretKey: AWS_SESSION_TOKEN
            - envVar: SEQRANK_AWS_ENDPOINT_URL
              secretKey: AWS_ENDPOINT_URL
            - envVar: SEQRANK_AWS_DEFAULT_REGION
              secretKey: AWS_DEFAULT_REGION
            optional: true
            secretName: seqrank-storage
            secretNameParameter:
              runtimeValue:
                constant: seqrank-storage
          - keyToEnv:
            - envVar: SEQRANK_REDIS_URL
              secretKey: SEQRANK_REDIS_URL
            - envVar: SEQRANK_REDIS_PASSWORD
              secretKey: SEQRANK_REDIS_PASSWORD
            - envVar: SEQRANK_REDIS_CA
              secretKey: SEQRANK_REDIS_CA
            optional: true
            secretName: seqrank-redis
            secretNameParameter:
              runtimeValue:
                constant: seqrank-redis
        exec-train-din:
          emptyDirMounts:
          - medium: Memory
            mountPath: /dev/shm
            sizeLimit: 2Gi
            volumeName: shared-memory
          fieldPathAsEnv:
          - fieldPath: metadata.labels['pipeline/runid']
            name: SEQRANK_RUN_ID
          - fieldPath: metadata.name
            name: SEQRANK_POD_NAME
          - fieldPath: metadata.uid
            name: SEQRANK_POD_UID
          secretAsEnv:
          - keyToEnv:
            - envVar: SEQRANK_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: SEQRANK_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: SEQRANK_AWS_SESSION_TOKEN
              secretKey: AWS_SESSION_TOKEN
            - envVar: SEQRANK_AWS_ENDPOINT_URL
              secretKey: AWS_ENDPOINT_URL
            - envVar: SEQRANK_AWS_DEFAULT_REGION
              secretKey: AWS_DEFAULT_REGION
            optional: true
            secretName: seqrank-storage
            secretNameParameter:
              runtimeValue:
                constant: seqrank-storage
          tolerations:
          - effect: NoSchedule
            key: nvidia.com/gpu
            operator: Exists
        exec-train-dmr:
          emptyDirMounts:
          - medium: Memory
            mountPath: /dev/shm
            sizeLimit: 2Gi
            volumeName: shared-memory
          fieldPathAsEnv:
          - fieldPath: metadata.labels['pipeline/runid']
            name: SEQRANK_RUN_ID
          - fieldPath: metadata.name
            name: SEQRANK_POD_NAME
          - fieldPath: metadata.uid
            name: SEQRANK_POD_UID
          secretAsEnv:
          - keyToEnv:
            - envVar: SEQRANK_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: SEQRANK_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: SEQRANK_AWS_SESSION_TOKEN
              secretKey: AWS_SESSION_TOKEN
            - envVar: SEQRANK_AWS_ENDPOINT_URL
              secretKey: AWS_ENDPOINT_URL
            - envVar: SEQRANK_AWS_DEFAULT_REGION
              secretKey: AWS_DEFAULT_REGION
            optional: true
            secretName: seqrank-storage
            secretNameParameter:
              runtimeValue:
                constant: seqrank-storage
          tolerations:
          - effect: NoSchedule
            key: nvidia.com/gpu
            operator: Exists
        exec-train-rib:
          emptyDirMounts:
          - medium: Memory
            mountPath: /dev/shm
            sizeLimit: 2Gi
            volumeName: shared-memory
          fieldPathAsEnv:
          - fieldPath: metadata.labels['pipeline/runid']
            name: SEQRANK_RUN_ID
          - fieldPath: metadata.name
            name: SEQRANK_POD_NAME
          - fieldPath: metadata.uid
            name: SEQRANK_POD_UID
          secretAsEnv:
          - keyToEnv:
            - envVar: SEQRANK_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: SEQRANK_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: SEQRANK_AWS_SESSION_TOKEN
              secretKey: AWS_SESSION_TOKEN
            - envVar: SEQRANK_AWS_ENDPOINT_URL
              secretKey: AWS_ENDPOINT_URL
            - envVar: SEQRANK_AWS_DEFAULT_REGION
              secretKey: AWS_DEFAULT_REGION
            optional: true
            secretName: seqrank-storage
            secretNameParameter:
              runtimeValue:
                constant: seqrank-storage
          tolerations:
          - effect: NoSchedule
            key: nvidia.com/gpu
            operator: Exists
        exec-validate:
          fieldPathAsEnv:
          - fieldPath: metadata.labels['pipeline/runid']
            name: SEQRANK_RUN_ID
          - fieldPath: metadata.name
            name: SEQRANK_POD_NAME
          - fieldPath: metadata.uid
            name: SEQRANK_POD_UID
          secretAsEnv:
          - keyToEnv:
            - envVar: SEQRANK_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: SEQRANK_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: SEQRANK_AWS_SESSION_TOKEN
              secretKey: AWS_SESSION_TOKEN
            - envVar: SEQRANK_AWS_ENDPOINT_URL
              secretKey: AWS_ENDPOINT_URL
            - envVar: SEQRANK_AWS_DEFAULT_REGION
              secretKey: AWS_DEFAULT_REGION
            optional: true
            secretName: seqrank-storage
            secretNameParameter:
              runtimeValue:
                constant: seqrank-storage
