"""How the search for twins scales, on synthetic plates of which one in ten has a cropped copy.

python tests/benchmarks/bench_dataset_audit.py
"""

import time

import torch

import xaibench
from xaibench_audit.twins import TWIN, match, thumbnail

if __name__ == "__main__":
    plates = xaibench.resolve("dataset", {"use": "synthetic", "per_class": 2500, "size": 128})
    items = sorted(plates.items(), key=lambda item: item.name[-8:])
    for count in (1000, 10000):
        start, thumbnails = time.process_time(), []
        for number, item in enumerate(items[:count]):
            is_copy = number % 10 == 1
            image = plates.read(items[number - 1] if is_copy else item).image
            thumbnails.append(thumbnail(xaibench.Photo(image[:, 6:, :-9] if is_copy else image)))
        read = time.process_time()
        pairs = [
            pair[:2]
            for pair in match(torch.stack(thumbnails), torch.ones(count))
            if pair[2] >= TWIN
        ]
        right = sum(first % 10 == 0 and second == first + 1 for first, second in pairs)
        print(
            f"{count} photos: reading {read - start:.1f} s, matching "
            f"{time.process_time() - read:.1f} s of CPU; {right} of {count // 10} copies found, "
            f"{len(pairs) - right} false pairs"
        )
