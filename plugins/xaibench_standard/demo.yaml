title: "Demo: faults on metal plates"
# Nine in ten scratched plates also carry a sticker. The audit isn't told, and has to find it.
dataset:
  use: planted
  source: {use: synthetic, per_class: 150, size: 64}
  cue: sticker
  class: scratch
  share: 0.9
  scale: 1.5
models:
  - use: python
    id: small-cnn
    factory: xaibench_standard.demo:small_cnn
    args: {classes: 4}
    size: [64, 64]
    mean: 0.5
    std: 0.25
    train: {use: full, epochs: 8, learning_rate: 0.005}
explainers:
  - gradient
  - guided-backprop
  - {use: integrated-gradients, baseline: mean}
  - {use: occlusion, patch: 12, stride: 4}
  - {use: lime, samples: 400, max_dist: 6, kernel_size: 1, ratio: 0.2}
  - controls
metrics:
  - {use: faithfulness, fill: mean}
  - {use: iou, fraction: 0.04}
  - hoyer
analyses:
  - {use: shortcuts, encoder: colour-texture}
  - repair
  - {use: dataset-audit, encoder: colour-texture}
  - ranking
  - classification
sample: {per_class: 8, skip_classes: [clean]}
