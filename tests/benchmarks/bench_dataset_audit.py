"""How the search for twins scales, on synthetic plates of which one in ten has a cropped copy.

python tests/benchmarks/bench_dataset_audit.py
"""

import time

import torch

import xaibench
from xaibench.keys import seed_from
from xaibench_audit.twins import TWIN, thumbnail
from xaibench_audit.twins.matching import match
from xaibench_audit.twins.thumbnails import Thumbnails


def timed_match(pixels, earlier=None):
    ids = torch.tensor(list(map(seed_from, pixels)))
    start = time.process_time()
    result = match(Thumbnails(ids, torch.ones(len(ids)), pixels.__getitem__), earlier)
    return time.process_time() - start, *result


if __name__ == "__main__":
    plates = xaibench.resolve("dataset", {"use": "synthetic", "per_class": 2500, "size": 128})
    items = sorted(plates.items(), key=lambda item: item.name[-8:])
    for count in (1000, 10000):
        pixels = []
        for number, item in enumerate(items[:count]):
            is_copy = number % 10 == 1
            image = plates.read(items[number - 1] if is_copy else item).image
            pixels.append(thumbnail(xaibench.Photo(image[:, 6:, :-9] if is_copy else image)))
        fresh, matches, comparisons = timed_match(pixels)
        *_, comparisons = timed_match(pixels[:-1], comparisons)
        one_more, again, _ = timed_match(pixels, comparisons)
        pairs = [(first, second) for first, second, alike, _ in matches if alike >= TWIN]
        right = sum(first % 10 == 0 and second == first + 1 for first, second in pairs)
        print(
            f"{count} photos: {fresh:.1f} s of CPU, and {one_more:.1f} s for the last photo alone, "
            f"with {'the same' if again == matches else 'other'} matches; "
            f"{right} of {count // 10} copies found, {len(pairs) - right} false pairs"
        )
