import torch

import xaibench


def photos(**options):
    dataset = xaibench.resolve("dataset", {"use": "synthetic", "per_class": 3, **options})
    return {item.name: dataset.read(item) for item in dataset.items()}


def test_masks_lie_on_the_faults():
    for name, photo in photos().items():
        red, _, blue = photo.image[:, photo.mask].mean(1)
        looks = {
            "clean": not photo.mask.any(),
            "dent": red < 0.3,
            "rust": red - blue > 0.25,
            "scratch": red > 0.75,
        }
        assert looks[name.partition("/")[0]], name


def test_a_photo_depends_on_the_seed_and_not_on_how_many_there_are():
    first, more, other = (
        photos(**o)["rust/0001.png"].image for o in ({}, {"per_class": 5}, {"seed": 1})
    )
    assert torch.equal(first, more)
    assert not torch.equal(first, other)
