from collections import Counter

import numpy as np
import torch

import xaibench
from xaibench_coating import find_ring


def parts(**options):
    return xaibench.resolve("dataset", {"use": "synthetic-rings", "size": 192, **options})


def test_five_classes_with_their_own_split_and_a_synthetic_label():
    dataset = parts(per_class=10)
    counts = Counter((item.label, item.split) for item in dataset.items())
    for label in ("OK", "BLACK", "DAMAGE", "SCRATCH", "SILVER"):
        assert [counts[label, split] for split in ("train", "val", "test")] == [6, 1, 3]
    assert all("synthetic" in item.name for item in dataset.items())
    assert dataset.is_synthetic()
    assert xaibench.resolve("dataset", "rings").is_synthetic()


def test_a_part_depends_on_its_name_and_the_seed_alone():
    item = list(parts(per_class=3).items())[-1]
    first, again = parts(per_class=3).read(item), parts(per_class=9).read(item)
    assert torch.equal(first.image, again.image)
    assert torch.equal(first.mask, again.mask)
    assert not torch.equal(first.mask, parts(seed=1).read(item).mask)


def raw_and_unrolled(dataset):
    for item in dataset.items():
        photo = dataset.read(item)
        yield item.label, photo, find_ring(photo.image).unroll(photo, 224)


def test_masks_lie_on_the_faults_also_after_unrolling():
    for label, *views in raw_and_unrolled(parts(per_class=3, size=640)):
        for photo in views:
            assert photo.mask.any() == (label != "OK")
        # The coating is bronze, and every fault is grey.
        (red, _, blue), mask = views[1].image, views[1].mask
        assert label == "OK" or (red - blue)[mask].mean() < 0.6 * (red - blue)[~mask].mean()


def test_mean_colour_does_not_tell_the_class():
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from sklearn.model_selection import cross_val_score
    from sklearn.neighbors import KNeighborsClassifier

    labels, *views = zip(*raw_and_unrolled(parts(per_class=20)), strict=True)
    for photos in views:
        colours = np.array([photo.image.mean((1, 2)).tolist() for photo in photos])
        for classifier in (LinearDiscriminantAnalysis(), KNeighborsClassifier()):
            assert cross_val_score(classifier, colours, labels, cv=4).mean() < 0.4
