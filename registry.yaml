# Known bundles, and named presets. A registry.yaml beside a spec adds presets of its own, and
# switches a bundle off with `bundles: {NAME: {enabled: false}}`.
bundles:
  standard: {install: pip install PATH_TO_THE_CLONE}
  zennit: {install: pip install PATH_TO_THE_CLONE}

presets:
  explainers:
    controls: [random, edges]
  metrics:
    faithfulness: [deletion, insertion, faithfulness-gap]
    complexity: [entropy, hoyer]
