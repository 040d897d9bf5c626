# The project that `dvc repro` and `seqrank run` build in this checkout: a simulated shop.
# The other values are the defaults; docs/config.md lists every key.
# For data of your own, see `seqrank init`.
workdir: workspace
seed: 0
objectives: []  # such as [click, buy], or {click: 1, buy: 5}

data:
  simulate: {users: 2000, items: 600, days: 14}

checks:
  accept_days: []

features:
  history: 50

requests:
  repeats: true

train:
  models: [din, dmr, rib]
  device: auto
  epochs: 8

models:
  din: {preset: default}
  dmr: {preset: default}
  rib: {preset: default}

gate:
  tolerance: 0.002
  confidence: 0.99
