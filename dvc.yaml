# The workspace (log, features, registry) is durable state, so it is never an output here.
# Stages marked always_changed read or change it; the others are pure, and DVC caches them.
stages:
  ingest:
    cmd: seqrank step ingest out=artifacts/manifest
    always_changed: true
    params: [data]
    outs: [artifacts/manifest]
  validate:
    cmd: seqrank step validate manifest=artifacts/manifest out=artifacts/checks
    deps: [artifacts/manifest]
    params: [checks]
    outs: [artifacts/checks]
  features:
    cmd: seqrank step features manifest=artifacts/manifest out=artifacts/dataset
    deps: [artifacts/manifest, artifacts/checks]
    params: [features, requests]
    outs:
      - artifacts/dataset: {cache: false} # large, and rebuilt from the log
  publish:
    cmd: seqrank step publish manifest=artifacts/manifest dataset=artifacts/dataset out=artifacts/published
    always_changed: true
    deps: [artifacts/manifest, artifacts/dataset]
    outs: [artifacts/published]
  train:
    matrix:
      model: ${train.models}
    cmd: seqrank step train model=${item.model} dataset=artifacts/dataset out=artifacts/models/${item.model}
    deps: [artifacts/dataset]
    params: [seed, train, "models.${item.model}"]
    outs: ["artifacts/models/${item.model}"]
  standing:
    cmd: seqrank step standing manifest=artifacts/manifest out=artifacts/standing
    always_changed: true
    deps: [artifacts/manifest]
    outs: [artifacts/standing]
  evaluate:
    cmd: >-
      seqrank step evaluate dataset=artifacts/dataset standing=artifacts/standing
      models=artifacts/models/{model} out=artifacts/evaluation
    deps: [artifacts/dataset, artifacts/standing, artifacts/models]
    outs: [artifacts/evaluation]
  gate:
    cmd: seqrank step gate evaluation=artifacts/evaluation out=artifacts/verdict
    deps: [artifacts/evaluation]
    params: [gate]
    outs: [artifacts/verdict]
  deploy:
    cmd:
      - >- # a deployment that fails stops DVC, so it draws the report itself
        seqrank step deploy verdict=artifacts/verdict models=artifacts/models/{model}
        checks=artifacts/checks dataset=artifacts/dataset evaluation=artifacts/evaluation report=artifacts/report
        > artifacts/outcome.txt
      - cat artifacts/outcome.txt
    always_changed: true
    deps: [artifacts/verdict, artifacts/models, artifacts/published]
    outs: [artifacts/outcome.txt]
  report:
    cmd: >-
      seqrank step report checks=artifacts/checks dataset=artifacts/dataset models=artifacts/models/{model}
      evaluation=artifacts/evaluation verdict=artifacts/verdict out=artifacts/report
    deps: [artifacts/checks, artifacts/dataset, artifacts/evaluation, artifacts/verdict, artifacts/outcome.txt]
    outs:
      - artifacts/report: {cache: false} # it shows a user's history, which a cache would keep for good

metrics:
  - artifacts/verdict/metrics.json

plots:
  - Validation GAUC:
      x: epoch
      y:
        artifacts/models/din/curve.csv: validation_gauc
        artifacts/models/dmr/curve.csv: validation_gauc
        artifacts/models/rib/curve.csv: validation_gauc
