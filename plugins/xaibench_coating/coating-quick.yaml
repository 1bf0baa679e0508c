title: Coating failures (quick)
dataset:
  use: rings
  size: 448
  source: {use: synthetic-rings, per_class: 50, size: 640}
models:
  - {use: pooled-resnet, id: resnet50, size: 448, train: {use: head, balance: true}}
explainers:
  - {use: gradient, output: probability}
  - {use: deconvnet, output: probability}
  - {use: guided-backprop, output: probability}
metrics:
  - feature-sensitivity
  - noise-susceptibility
  - {use: speed, plain: true}  # only `gradient` could use the tuned path
  - {use: model-randomisation, steps: 2}
  - iou
analyses: [inspection-verdict, classification]
sample: {per_class: 2, skip_classes: [OK, good, free, clean, normal]}
