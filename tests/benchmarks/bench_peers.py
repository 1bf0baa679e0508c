"""Us against Captum, lime and a plain batched loop on the photovoltaic protocol.

Usage: bench_peers.py PHOTO... [--networks NAME...] [--work NAME...] [--size HEIGHT WIDTH]

Both sides run in turn, on the same network, photo, threads and samples. The peer runs at its
fastest batch size, in a process of its own, as our allocator settings would otherwise reach it.
Set-up is what our first pass and first gradient cost. `error` is the difference between the
results over their norm; `rounding` is the peer's own, when the photo changes in its last digit.
"""

import argparse
import multiprocessing
import pickle
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import captum.attr
import numpy as np
import pandas as pd
import torch
from lime import lime_image
from skimage.segmentation import quickshift

import xaibench
from xaibench.contracts import Target, class_gradient
from xaibench.contracts.case import CaseInputs
from xaibench.engine.calls import explain_case, score_alone

TASK = xaibench.resolve("task", "classification")
NETWORKS = [
    "baseline",
    "vgg16.tv_in1k",
    "resnet50.tv_in1k",
    "inception_v3.tv_in1k",
    "efficientnet_b0.ra_in1k",
]
PHOTOS_IN_PROTOCOL = 30
SPINNING = 0.3  # seconds for which the other side's idle threads still take the cores


def timed(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


class Peer:
    def __init__(self, network):
        self.module = network.module.eval().requires_grad_(False)
        self.mean, self.std = (
            torch.tensor(getattr(network.preprocessing, n)).view(-1, 1, 1) for n in ("mean", "std")
        )
        images = torch.rand(16, 3, *network.preprocessing.size)
        self.batch = self.fastest(self.logits, images, (1, 2, 4, 8, 16))
        self.gradient_batch = self.fastest(
            lambda x: class_gradient(self.logits, TASK, x, 0, "logit"), images, (1, 2, 4)
        )

    def fastest(self, function, images, sizes):
        return min(sizes, key=lambda n: min(timed(function, images[:n])[0] for _ in range(3)) / n)

    def logits(self, images):
        return self.module((images - self.mean) / self.std)

    def occlusion(self, image, target, ours):
        seen = []

        def log_probabilities(images):
            seen.append((self.logits(images).double().softmax(1) + 1e-8).log())
            return seen[-1]

        cover = image.mean((1, 2), keepdim=True).expand_as(image)[None]
        captum.attr.Occlusion(log_probabilities).attribute(
            image[None], (3, 32, 32), (3, 16, 16), cover, target, perturbations_per_eval=self.batch
        )
        values = torch.cat(seen)[:, target]
        # Captum lets a last window hang over the edge, where ours is flush: compare the others.
        rows, columns = ((length - 32) // 16 + 1 for length in image.shape[1:])
        grid = (values[0] - values[1:]).clamp(min=0).view(ours.details["grid"].shape[::-1]).T
        return grid[:rows, :columns], ours.details["grid"][:rows, :columns]

    def lime(self, image, target, ours):
        explainer = lime_image.LimeImageExplainer(feature_selection="none")
        explainer.random_state = mock.Mock(randint=lambda *_: self.kept.long().numpy().ravel())
        pixels = image.permute(1, 2, 0).numpy()

        def probabilities(batch):
            images = torch.from_numpy(batch).permute(0, 3, 1, 2).contiguous()
            return self.logits(images).double().softmax(1).numpy()

        with mock.patch.object(lime_image, "tqdm", iter):
            made = explainer.explain_instance(
                pixels, probabilities, (target,), pixels.mean((0, 1), np.float64), None,
                num_samples=1200, batch_size=self.batch, random_seed=0,
                segmentation_fn=lambda x: quickshift(x.astype(float), 0.01, 2, 10),
            )  # fmt: skip
        return torch.tensor([w for _, w in sorted(made.local_exp[target])]), ours.details[
            "coefficients"
        ]

    def integrated_gradients(self, image, target, ours):
        made = captum.attr.IntegratedGradients(self.logits).attribute(
            image[None], 0.0, target, None, 50, "riemann_right", self.gradient_batch
        )
        return made[0], ours.values

    def curves(self, image, target, ours):
        ranks = self.heat.flatten().argsort(descending=True).argsort().view_as(self.heat)
        limits = (torch.arange(51) * ranks.numel() / 50).round().view(-1, 1, 1, 1)
        areas = []
        for shown in (ranks >= limits, ranks < limits):
            logits = torch.cat([self.logits(image * part) for part in shown.split(self.batch)])
            areas.append(torch.trapezoid(logits.double().softmax(1)[:, target], dx=1 / 50))
        return torch.stack(areas), torch.tensor(ours)


def called(pickled):
    function, *arguments = pickle.loads(pickled)
    return function(*arguments)


def call_in(pool, *call):
    """Pickled here: torch would do it on the pool's thread, whose OpenMP team then slows ours."""
    return pool.submit(called, pickle.dumps(call)).result()


def start_peer(network):
    global PEER
    PEER = Peer(network)


def peer_side(work, image, target, ours, shared):
    vars(PEER).update(shared)
    compute = getattr(PEER, work.replace("-", "_"))
    time.sleep(SPINNING)
    seconds, (expected, found) = timed(compute, image, target, ours)
    row = {"peer": seconds, "error": float((found - expected).norm() / expected.norm())}
    if work == "integrated-gradients":
        nudged = compute(image * (1 + torch.finfo().eps), target, ours)[0]
        row["rounding"] = float((nudged - expected).norm() / expected.norm())
    time.sleep(SPINNING)
    return row | {"peer_batches": (PEER.batch, PEER.gradient_batch)}


def our_side(work, subject, shared):
    if work == "curves":
        heat = shared["heat"] = (
            torch.randperm(subject.photo.image[0].numel()).view_as(subject.photo.image[0]) + 1.0
        )
        made, metrics = xaibench.Attribution(heat[None]), ("deletion", "insertion")
        return [score_alone(xaibench.resolve("metric", name), subject, made) for name in metrics]
    rand = torch.rand

    def shared_draws(*arguments, **options):
        """The lime package gets these too. Its first sample is always the whole image."""
        draws = rand(*arguments, **options)
        draws[0] = 0
        shared["kept"] = draws < 0.5
        return draws

    with mock.patch.object(torch, "rand", shared_draws if work == "lime" else rand):
        return explain_case(xaibench.resolve("explainer", work), subject)


def built(name, size):
    """The study's networks with its head, and any other timm network as it is published."""
    entry = {"arch": name, "pretrained": "." in name} | ({"size": size} if size else {})
    if name not in NETWORKS:
        return xaibench.resolve("model", entry | {"use": "timm"}).build(list("abcdef"))
    entry = {"use": "pv-baseline"} if name == "baseline" else entry | {"use": "pv-transfer"}
    return xaibench.resolve("model", entry | {"train": "head"}).build(list("abcdef"))


def measure(name, arguments):
    network = built(name, arguments.size)
    photos = [network.preprocessing.fit(xaibench.read_photo(path)) for path in arguments.photos]
    peer = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    call_in(peer, start_peer, network)
    making, model = timed(xaibench.contracts.Predictor, network, torch.device("cpu"))
    warm_up = photos[0].image.expand(12, -1, -1, -1)
    set_up = making + timed(model, warm_up)[0] + timed(model.gradient, warm_up[:4], 0)[0]
    for photo in photos:
        target = int(model(photo.image[None]).argmax())
        for work in arguments.work:
            subject = CaseInputs("", photo, None, Target(target), model, 0, None)
            shared = {}
            ours, result = timed(our_side, work, subject, shared)
            row = {"network": name, "work": work, "ours": ours, "set_up": set_up}
            row |= call_in(peer, peer_side, work, photo.image, target, result, shared)
            print(row, flush=True)
            yield row
    model.release()
    peer.shutdown()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="+", type=Path)
    parser.add_argument(
        "--networks", nargs="+", default=NETWORKS, help="untagged names get random weights"
    )
    parser.add_argument(
        "--work", nargs="+", default=["occlusion", "lime", "integrated-gradients", "curves"]
    )
    parser.add_argument("--size", nargs=2, type=int)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    rows = pd.DataFrame([row for name in arguments.networks for row in measure(name, arguments)])
    table = rows.groupby(["work", "network"], sort=False).agg(
        {"peer": "mean", "ours": "mean", "error": "max"}
    )
    print(table.assign(times=table["peer"] / table["ours"]).to_string(float_format="{:.3g}".format))
    set_ups = rows.groupby("network", sort=False)["set_up"].first()
    print(set_ups.round(1).to_string())
    set_up = set_ups.sum()
    peer, ours = PHOTOS_IN_PROTOCOL * table[["peer", "ours"]].sum()
    print(f"{PHOTOS_IN_PROTOCOL} photos per network: the peers take {peer:.0f} s")
    print(f"we take {ours:.0f} s and {set_up:.1f} s of set-up: {peer / (ours + set_up):.2f}×")


if __name__ == "__main__":
    main()
