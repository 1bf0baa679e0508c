"""The network for the magnetic tiles."""

import timm


def resnet18(pretrained=False):
    """With max pooling, as an average would drown a defect that covers 0.3% of the photo."""
    return timm.create_model("resnet18.a1_in1k", pretrained, num_classes=6, global_pool="max")
