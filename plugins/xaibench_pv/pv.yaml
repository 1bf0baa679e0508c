title: Photovoltaic faults
dataset: {use: pv-photos}     # --set dataset.root=PHOTOS
split: {keep_groups: false}   # the paper's plain split; dataset-audit shows what leaks through it
models:
  - {use: pv-baseline, id: baseline, train: full}
  - {use: pv-transfer, id: vgg16, arch: vgg16.tv_in1k, train: head}
  - {use: pv-transfer, id: resnet50, arch: resnet50.tv_in1k, train: head}
  - {use: pv-transfer, id: inception-v3, arch: inception_v3.tv_in1k, train: head}
  - {use: pv-transfer, id: efficientnet-b0, arch: efficientnet_b0.ra_in1k, train: head}
explainers:
  - {use: lime, kernel_size: 2, max_dist: 10, ratio: 0.01}
  - occlusion
  - integrated-gradients
  - random
metrics:
  - {use: lime-r2, for: [lime]}
  - {use: lime-mse, for: [lime]}
  - {use: iou, against: proxy, size: 224, for: [occlusion, random]}
  - {use: entropy, size: 224, for: [occlusion, random]}
  - {use: hoyer, size: 224, for: [occlusion, random]}
  - {use: deletion, for: [integrated-gradients, random]}
  - {use: insertion, for: [integrated-gradients, random]}
  - {use: faithfulness-gap, for: [integrated-gradients, random]}
analyses:
  - pv-overview
  - dataset-audit
  - classification
  - lime-summary
  - lime-pictures
  - occlusion-summary
  - faithfulness-summary
