from torch import nn


def trainable():
    """No dropout, as a device has its own draws, and no bias whose gradient is only rounding."""
    layers = [
        nn.Conv2d(3, 4, 3, 2, bias=False),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.AvgPool2d(3, 3, 1),
    ]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(16, 4))
