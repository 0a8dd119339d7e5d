# PIPELINE DEFINITION
# Name: weekly
# Description: tpuline classification
# Inputs:
#    run_id: str [Default: '{{$.pipeline_job_uuid}}']
components:
  comp-condition-2:
    dag:
      tasks:
        condition-3:
          componentRef:
            name: comp-condition-3
          dependentTasks:
          - export-op
          - gate-op
          inputs:
            artifacts:
              pipelinechannel--export-op-exported:
                taskOutputArtifact:
                  outputArtifactKey: exported
                  producerTask: export-op
              pipelinechannel--gate-op-verdict:
                taskOutputArtifact:
                  outputArtifactKey: verdict
                  producerTask: gate-op
            parameters:
              pipelinechannel--gate-op-Output:
                taskOutputParameter:
                  outputParameterKey: Output
                  producerTask: gate-op
              pipelinechannel--run_id:
                componentInputParameter: pipelinechannel--run_id
              pipelinechannel--validate-op-Output:
                componentInputParameter: pipelinechannel--validate-op-Output
          taskInfo:
            name: passed
          triggerPolicy:
            condition: inputs.parameter_values['pipelinechannel--gate-op-Output']
              == true
        convert-op:
          cachingOptions: {}
          componentRef:
            name: comp-convert-op
          inputs:
            artifacts:
              inventory:
                componentInputArtifact: pipelinechannel--validate-op-inventory
            parameters:
              data:
                runtimeValue:
                  constant: '{"source": "gs://my-bucket/photos", "max_bad": 0.05,
                    "seed": 0, "encoding": "utf-8", "columns": {"user": null, "item":
                    null, "time": null, "rating": null, "source": null, "target":
                    null, "path": null, "label": null, "split": null}, "eval_negatives":
                    null, "min_interactions": null, "min_rating": null, "time_format":
                    null, "validation": null, "languages": null, "vocabulary_size":
                    null, "max_length": null, "bleu": "standard", "images": null,
                    "validation_images": null, "group": null, "first_label": null,
                    "classes": null, "duplicates": "near", "similar_classes": "refuse",
                    "max_side": null, "beam": null, "label_separator": null}'
              output:
                runtimeValue:
                  constant: '"runs/weekly"'
              run_id:
                componentInputParameter: pipelinechannel--run_id
          taskInfo:
            name: convert-op
        evaluate-op:
          cachingOptions: {}
          componentRef:
            name: comp-evaluate-op
          dependentTasks:
          - convert-op
          - train-op
          inputs:
            artifacts:
              records:
                taskOutputArtifact:
                  outputArtifactKey: records
                  producerTask: convert-op
              trained:
                taskOutputArtifact:
                  outputArtifactKey: trained
                  producerTask: train-op
            parameters:
              output:
                runtimeValue:
                  constant: '"runs/weekly"'
              run_id:
                componentInputParameter: pipelinechannel--run_id
              training:
                runtimeValue:
                  constant: '{"epochs": null, "steps": null, "min_steps": null, "batch_size":
                    256, "eval_batch_size": null, "seed": 0, "warm_start": null, "warm_start_share":
                    null, "optimizer": "adamw", "momentum": null, "beta2": null, "epsilon":
                    null, "clip_norm": null, "weight_decay": 0.0001, "decayed": null,
                    "bias_gradient": null, "learning_rate": null, "base_learning_rate":
                    null, "schedule": null, "warmup_epochs": null, "warmup_steps":
                    null, "decay_at": null, "decay_rate": null, "decay_epochs": null,
                    "ema": null, "eval_every": null, "keep_best": false, "patience":
                    null, "target": null, "log_every": null, "profile": null, "checkpoint_every":
                    null, "checkpoints": null, "input_timeout": 600.0, "backend":
                    "auto", "precision": "auto", "tpu": null, "tpu_zone": null, "tpu_project":
                    null, "devices": null, "steps_per_call": null, "cluster": null,
                    "negatives": 4, "label_smoothing": 0.1, "unfreeze_after": null,
                    "unfrozen_learning_rate": null, "min_crop_area": null, "flip":
                    true, "augment": "none", "augment_layers": 2, "augment_magnitude":
                    10.0, "preprocessing": "fast", "mixup": 0.0, "balance": false}'
          taskInfo:
            name: evaluate-op
        export-op:
          cachingOptions: {}
          componentRef:
            name: comp-export-op
          dependentTasks:
          - convert-op
          - evaluate-op
          - train-op
          inputs:
            artifacts:
              metrics:
                taskOutputArtifact:
                  outputArtifactKey: metrics
                  producerTask: evaluate-op
              records:
                taskOutputArtifact:
                  outputArtifactKey: records
                  producerTask: convert-op
              trained:
                taskOutputArtifact:
                  outputArtifactKey: trained
                  producerTask: train-op
            parameters:
              output:
                runtimeValue:
                  constant: '"runs/weekly"'
              run_id:
                componentInputParameter: pipelinechannel--run_id
          taskInfo:
            name: export-op
        gate-op:
          cachingOptions: {}
          componentRef:
            name: comp-gate-op
          dependentTasks:
          - convert-op
          - export-op
          inputs:
            artifacts:
              exported:
                taskOutputArtifact:
                  outputArtifactKey: exported
                  producerTask: export-op
              records:
                taskOutputArtifact:
                  outputArtifactKey: records
                  producerTask: convert-op
            parameters:
              limits:
                runtimeValue:
                  constant: '{"metric": null, "min": 0.8, "max_drop": null, "data_changes":
                    "block"}'
              output:
                runtimeValue:
                  constant: '"runs/weekly"'
              run_id:
                componentInputParameter: pipelinechannel--run_id
          taskInfo:
            name: gate-op
        train-op:
          cachingOptions: {}
          componentRef:
            name: comp-train-op
          dependentTasks:
          - convert-op
          inputs:
            artifacts:
              records:
                taskOutputArtifact:
                  outputArtifactKey: records
                  producerTask: convert-op
            parameters:
              model:
                runtimeValue:
                  constant: '{"name": "resnet18", "code": null, "channels": null,
                    "layers": null, "beams": null, "dropout": null, "function": null,
                    "weights": "hf://timm/resnet18.a1_in1k", "image_size": null, "freeze":
                    "none", "norm_momentum": null, "norm_epsilon": null, "backbone":
                    null, "max_objects": null, "short_side": null, "proposals": null,
                    "samples": null, "view": "auto", "centre_crop": 0.875, "head":
                    [], "head_init": "normal", "drop_connect": null, "width": null,
                    "depth": null}'
              output:
                runtimeValue:
                  constant: '"runs/weekly"'
              planned:
                runtimeValue:
                  constant: true
              run_id:
                componentInputParameter: pipelinechannel--run_id
              training:
                runtimeValue:
                  constant: '{"epochs": null, "steps": null, "min_steps": null, "batch_size":
                    256, "eval_batch_size": null, "seed": 0, "warm_start": null, "warm_start_share":
                    null, "optimizer": "adamw", "momentum": null, "beta2": null, "epsilon":
                    null, "clip_norm": null, "weight_decay": 0.0001, "decayed": null,
                    "bias_gradient": null, "learning_rate": null, "base_learning_rate":
                    null, "schedule": null, "warmup_epochs": null, "warmup_steps":
                    null, "decay_at": null, "decay_rate": null, "decay_epochs": null,
                    "ema": null, "eval_every": null, "keep_best": false, "patience":
                    null, "target": null, "log_every": null, "profile": null, "checkpoint_every":
                    null, "checkpoints": null, "input_timeout": 600.0, "backend":
                    "auto", "precision": "auto", "tpu": null, "tpu_zone": null, "tpu_project":
                    null, "devices": null, "steps_per_call": null, "cluster": null,
                    "negatives": 4, "label_smoothing": 0.1, "unfreeze_after": null,
                    "unfrozen_learning_rate": null, "min_crop_area": null, "flip":
                    true, "augment": "none", "augment_layers": 2, "augment_magnitude":
                    10.0, "preprocessing": "fast", "mixup": 0.0, "balance": false}'
          taskInfo:
            name: train-op
    inputDefinitions:
      artifacts:
        pipelinechannel--validate-op-inventory:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
      parameters:
        pipelinechannel--run_id:
          parameterType: STRING
        pipelinechannel--validate-op-Output:
          parameterType: BOOLEAN
  comp-condition-3:
    dag:
      tasks:
        register-op:
          cachingOptions: {}
          componentRef:
            name: comp-register-op
          inputs:
            artifacts:
              exported:
                componentInputArtifact: pipelinechannel--export-op-exported
              verdict:
                componentInputArtifact: pipelinechannel--gate-op-verdict
            parameters:
              output:
                runtimeValue:
                  constant: '"runs/weekly"'
              run_id:
                componentInputParameter: pipelinechannel--run_id
          taskInfo:
            name: register-op
    inputDefinitions:
      artifacts:
        pipelinechannel--export-op-exported:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        pipelinechannel--gate-op-verdict:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
      parameters:
        pipelinechannel--gate-op-Output:
          parameterType: BOOLEAN
        pipelinechannel--run_id:
          parameterType: STRING
        pipelinechannel--validate-op-Output:
          parameterType: BOOLEAN
  comp-convert-op:
    executorLabel: exec-convert-op
    inputDefinitions:
      artifacts:
        inventory:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
      parameters:
        data:
          parameterType: STRING
        output:
          parameterType: STRING
        run_id:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        records:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
  comp-evaluate-op:
    executorLabel: exec-evaluate-op
    inputDefinitions:
      artifacts:
        records:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        trained:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
      parameters:
        output:
          parameterType: STRING
        run_id:
          parameterType: STRING
        training:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        confusion:
          artifactType:
            schemaTitle: system.ClassificationMetrics
            schemaVersion: 0.0.1
        metrics:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
  comp-exit-handler-1:
    dag:
      tasks:
        condition-2:
          componentRef:
            name: comp-condition-2
          dependentTasks:
          - validate-op
          inputs:
            artifacts:
              pipelinechannel--validate-op-inventory:
                taskOutputArtifact:
                  outputArtifactKey: inventory
                  producerTask: validate-op
            parameters:
              pipelinechannel--run_id:
                componentInputParameter: pipelinechannel--run_id
              pipelinechannel--validate-op-Output:
                taskOutputParameter:
                  outputParameterKey: Output
                  producerTask: validate-op
          taskInfo:
            name: changed
          triggerPolicy:
            condition: inputs.parameter_values['pipelinechannel--validate-op-Output']
              == true
        validate-op:
          cachingOptions: {}
          componentRef:
            name: comp-validate-op
          inputs:
            parameters:
              output:
                runtimeValue:
                  constant: ''
              promote:
                runtimeValue:
                  constant: true
              run_id:
                componentInputParameter: pipelinechannel--run_id
              smoke:
                runtimeValue:
                  constant: false
              spec:
                runtimeValue:
                  constant: '{"name": "weekly", "task": "classification", "preset":
                    "finetune", "data": {"source": "gs://my-bucket/photos", "max_bad":
                    0.05, "seed": 0, "encoding": "utf-8", "columns": {"user": null,
                    "item": null, "time": null, "rating": null, "source": null, "target":
                    null, "path": null, "label": null, "split": null}, "eval_negatives":
                    null, "min_interactions": null, "min_rating": null, "time_format":
                    null, "validation": null, "languages": null, "vocabulary_size":
                    null, "max_length": null, "bleu": "standard", "images": null,
                    "validation_images": null, "group": null, "first_label": null,
                    "classes": null, "duplicates": "near", "similar_classes": "refuse",
                    "max_side": null, "beam": null, "label_separator": null}, "model":
                    {"name": "resnet18", "code": null, "channels": null, "layers":
                    null, "beams": null, "dropout": null, "function": null, "weights":
                    "hf://timm/resnet18.a1_in1k", "image_size": null, "freeze": "none",
                    "norm_momentum": null, "norm_epsilon": null, "backbone": null,
                    "max_objects": null, "short_side": null, "proposals": null, "samples":
                    null, "view": "auto", "centre_crop": 0.875, "head": [], "head_init":
                    "normal", "drop_connect": null, "width": null, "depth": null},
                    "train": {"epochs": null, "steps": null, "min_steps": null, "batch_size":
                    256, "eval_batch_size": null, "seed": 0, "warm_start": null, "warm_start_share":
                    null, "optimizer": "adamw", "momentum": null, "beta2": null, "epsilon":
                    null, "clip_norm": null, "weight_decay": 0.0001, "decayed": null,
                    "bias_gradient": null, "learning_rate": null, "base_learning_rate":
                    null, "schedule": null, "warmup_epochs": null, "warmup_steps":
                    null, "decay_at": null, "decay_rate": null, "decay_epochs": null,
                    "ema": null, "eval_every": null, "keep_best": false, "patience":
                    null, "target": null, "log_every": null, "profile": null, "checkpoint_every":
                    null, "checkpoints": null, "input_timeout": 600.0, "backend":
                    "auto", "precision": "auto", "tpu": null, "tpu_zone": null, "tpu_project":
                    null, "devices": null, "steps_per_call": null, "cluster": null,
                    "negatives": 4, "label_smoothing": 0.1, "unfreeze_after": null,
                    "unfrozen_learning_rate": null, "min_crop_area": null, "flip":
                    true, "augment": "none", "augment_layers": 2, "augment_magnitude":
                    10.0, "preprocessing": "fast", "mixup": 0.0, "balance": false},
                    "gate": {"metric": null, "min": 0.8, "max_drop": null, "data_changes":
                    "block"}, "export": {"formats": []}, "output": "runs/weekly",
                    "cloud": {"project": "my-project", "region": "us-central1", "bucket":
                    "gs://my-bucket", "accelerator": "v5e-8", "spot": true, "max_cost_usd":
                    25.0, "hours": null, "step_cores": null, "prices": {}, "service_account":
                    "tpuline@my-project.iam.gserviceaccount.com", "build_account":
                    null, "network": null, "encryption_key": null, "labels": {"team":
                    "vision"}, "repository": null, "images": {"steps": null, "train":
                    null, "serving": null}}, "deploy": {"machine": "n1-standard-4",
                    "min_replicas": 1, "max_replicas": 2, "canary": 10}, "schedule":
                    {"cron": "0 3 * * 1", "timezone": "Europe/Berlin"}, "notify":
                    {"email": ["ml@example.com"], "sender": null, "smtp": "TPULINE_SMTP_URL",
                    "webhook": "TPULINE_WEBHOOK_URL"}, "keep": {"runs": 10, "versions":
                    5}, "tune": null}'
          taskInfo:
            name: validate-op
    inputDefinitions:
      parameters:
        pipelinechannel--run_id:
          parameterType: STRING
  comp-export-op:
    executorLabel: exec-export-op
    inputDefinitions:
      artifacts:
        metrics:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
        records:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        trained:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
      parameters:
        output:
          parameterType: STRING
        run_id:
          parameterType: STRING
        settings:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
    outputDefinitions:
      artifacts:
        exported:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
  comp-gate-op:
    executorLabel: exec-gate-op
    inputDefinitions:
      artifacts:
        exported:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        records:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
      parameters:
        limits:
          parameterType: STRING
        output:
          parameterType: STRING
        run_id:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        verdict:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
      parameters:
        Output:
          parameterType: BOOLEAN
  comp-register-op:
    executorLabel: exec-register-op
    inputDefinitions:
      artifacts:
        exported:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        verdict:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
      parameters:
        output:
          parameterType: STRING
        run_id:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        champion:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
  comp-report-op:
    executorLabel: exec-report-op
    inputDefinitions:
      parameters:
        keep:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
        name:
          parameterType: STRING
        notify:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
        output:
          parameterType: STRING
        run_id:
          parameterType: STRING
        status:
          isOptional: true
          parameterType: TASK_FINAL_STATUS
    outputDefinitions:
      artifacts:
        page:
          artifactType:
            schemaTitle: system.HTML
            schemaVersion: 0.0.1
  comp-train-op:
    executorLabel: exec-train-op
    inputDefinitions:
      artifacts:
        records:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
      parameters:
        model:
          parameterType: STRING
        output:
          parameterType: STRING
        planned:
          defaultValue: false
          isOptional: true
          parameterType: BOOLEAN
        run_id:
          parameterType: STRING
        training:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        trained:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
  comp-validate-op:
    executorLabel: exec-validate-op
    inputDefinitions:
      parameters:
        output:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
        promote:
          defaultValue: true
          isOptional: true
          parameterType: BOOLEAN
        run_id:
          parameterType: STRING
        search:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
        smoke:
          defaultValue: false
          isOptional: true
          parameterType: BOOLEAN
        spec:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        inventory:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
      parameters:
        Output:
          parameterType: BOOLEAN
deploymentSpec:
  executors:
    exec-convert-op:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - convert_op
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef convert_op(\n    data: str, output: str, run_id: str, inventory:\
          \ Input[Dataset], records: Output[Dataset]\n) -> None:\n    \"\"\"Write\
          \ the examples as TFRecord shards.\"\"\"\n    from tpuline.components.convert\
          \ import run_task\n\n    run_task(data, output, run_id, inventory, records)\n\
          \n"
        image: tpuline:0.1.0
    exec-evaluate-op:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - evaluate_op
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef evaluate_op(\n    training: str,\n    output: str,\n    run_id:\
          \ str,\n    trained: Input[Model],\n    records: Input[Dataset],\n    metrics:\
          \ Output[Metrics],\n    confusion: Output[ClassificationMetrics],\n) ->\
          \ None:\n    \"\"\"Evaluate the model on every validation example.\"\"\"\
          \n    from tpuline.components.evaluate import run_task\n\n    run_task(training,\
          \ output, run_id, trained, records, metrics, confusion)\n\n"
        image: tpuline:0.1.0
    exec-export-op:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - export_op
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef export_op(\n    output: str,\n    run_id: str,\n    trained:\
          \ Input[Model],\n    records: Input[Dataset],\n    metrics: Input[Metrics],\n\
          \    exported: Output[Model],\n    settings: str = \"\",\n) -> None:\n \
          \   \"\"\"Write the SavedModel, and check it against the evaluated model.\"\
          \"\"\n    from tpuline.components.export import run_task\n\n    run_task(output,\
          \ run_id, trained, records, metrics, exported, settings)\n\n"
        image: tpuline:0.1.0
    exec-gate-op:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - gate_op
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef gate_op(\n    limits: str,\n    output: str,\n    run_id: str,\n\
          \    exported: Input[Model],\n    records: Input[Dataset],\n    verdict:\
          \ Output[Metrics],\n) -> bool:\n    \"\"\"Compare the export with the minimum\
          \ and the champion. The output is true on a pass.\"\"\"\n    from tpuline.components.gate\
          \ import run_task\n\n    return run_task(limits, output, run_id, exported,\
          \ records, verdict)\n\n"
        image: tpuline:0.1.0
    exec-register-op:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - register_op
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef register_op(\n    output: str,\n    run_id: str,\n    exported:\
          \ Input[Model],\n    verdict: Input[Metrics],\n    champion: Output[Model],\n\
          ) -> None:\n    \"\"\"Add the export to the registry, and make it the champion.\"\
          \"\"\n    from tpuline.components.register import run_task\n\n    run_task(output,\
          \ run_id, exported, verdict, champion)\n\n"
        image: tpuline:0.1.0
    exec-report-op:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - report_op
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef report_op(\n    name: str,\n    output: str,\n    run_id: str,\n\
          \    status: PipelineTaskFinalStatus,\n    page: Output[HTML],\n    notify:\
          \ str = \"\",\n    keep: str = \"\",\n) -> None:\n    \"\"\"Write the run's\
          \ result and its report, however it ended.\"\"\"\n    from tpuline.components.report\
          \ import run_task\n\n    run_task(name, output, run_id, page, notify, keep,\
          \ status.error_message)\n\n"
        image: tpuline:0.1.0
    exec-train-op:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - train_op
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef train_op(\n    model: str,\n    training: str,\n    output: str,\n\
          \    run_id: str,\n    records: Input[Dataset],\n    trained: Output[Model],\n\
          \    planned: bool = False,\n) -> None:\n    \"\"\"Train the model, from\
          \ its newest checkpoint if there is one.\"\"\"\n    from tpuline.components.train\
          \ import run_task\n\n    run_task(model, training, output, run_id, records,\
          \ trained, planned)\n\n"
        image: tpuline:0.1.0
    exec-validate-op:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - validate_op
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef validate_op(\n    spec: str,\n    run_id: str,\n    inventory:\
          \ Output[Dataset],\n    smoke: bool = False,\n    output: str = \"\",\n\
          \    promote: bool = True,\n    search: str = \"\",\n) -> bool:\n    \"\"\
          \"Check the data and the weights. The output is false when there is nothing\
          \ to train.\"\"\"\n    from tpuline.components.validate import run_task\n\
          \n    return run_task(spec, run_id, inventory, smoke, output, promote, search)\n\
          \n"
        image: tpuline:0.1.0
pipelineInfo:
  description: tpuline classification
  name: weekly
root:
  dag:
    tasks:
      exit-handler-1:
        componentRef:
          name: comp-exit-handler-1
        inputs:
          parameters:
            pipelinechannel--run_id:
              componentInputParameter: run_id
        taskInfo:
          name: run
      report-op:
        cachingOptions: {}
        componentRef:
          name: comp-report-op
        dependentTasks:
        - exit-handler-1
        inputs:
          parameters:
            keep:
              runtimeValue:
                constant: '{"keep": {"runs": 10, "versions": 5}, "max_side": null,
                  "inputs": ["gs://my-bucket/photos", "hf://timm/resnet18.a1_in1k"]}'
            name:
              runtimeValue:
                constant: '"weekly"'
            notify:
              runtimeValue:
                constant: '{"email": ["ml@example.com"], "sender": null, "smtp": "TPULINE_SMTP_URL",
                  "webhook": "TPULINE_WEBHOOK_URL"}'
            output:
              runtimeValue:
                constant: '"runs/weekly"'
            run_id:
              componentInputParameter: run_id
            status:
              taskFinalStatus:
                producerTask: exit-handler-1
        taskInfo:
          name: report-op
        triggerPolicy:
          strategy: ALL_UPSTREAM_TASKS_COMPLETED
  inputDefinitions:
    parameters:
      run_id:
        defaultValue: '{{$.pipeline_job_uuid}}'
        isOptional: true
        parameterType: STRING
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
