"""Us against Captum, pytorch-grad-cam, zennit and lime, side by side.

python tests/benchmarks/bench_peers.py FOLDER [--networks NAME...] [--size HEIGHT WIDTH]
    [--work NAME...] [--photos N] [--peer-photos N] [--samples N] [--threads N] [--study]

With --study, the network `baseline` is the photovoltaic study's own.
pytorch-grad-cam isn't a dependency: `pip install --no-deps grad-cam ttach`.
To measure AVX2 on a newer CPU, set ONEDNN_MAX_CPU_ISA, MKL_ENABLE_INSTRUCTIONS and
ATEN_CPU_CAPABILITY to AVX2, AVX2 and avx2.

Both sides run in turn, on the same network, photos and samples. Times are seconds per photo: CPU
time on one thread, and otherwise the clock's. Our `first` call gets a network that it hasn't seen,
so it also checks and tunes it; `again` is a second call. We predict the targets, and the peer is
given them. The peer is warmed up and has its fastest batch size, in a process of its own, as our
allocator settings would otherwise reach it. `apart` is the results' difference over their norm.
"""

import argparse
import copy
import multiprocessing
import pickle
import shutil
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import pandas as pd
import torch
from peers import Peer

import xaibench

SIX = ["gradient", "input-x-gradient", "grad-cam", "grad-cam++", "hires-cam", "layer-cam"]
# The photos that each kind of work gets by default, and the peers: methods of `Peer`.
WORK = {
    "grad-cam": (48, ["captum_grad_cam", "pytorch_grad_cam"]),
    "gradient": (48, ["captum_gradient"]),
    "six-in-a-run": (200, ["captum_six"]),
    "guided-backprop": (48, ["captum_guided_backprop"]),
    "deconvnet": (48, ["captum_deconvnet"]),
    "deeplift": (48, ["captum_deeplift"]),
    "lrp": (48, ["zennit_lrp"]),
    "lime": (2, ["lime"]),
    "occlusion": (2, ["captum_occlusion"]),
    "integrated-gradients": (2, ["captum_integrated_gradients"]),
    "curves": (2, ["plain_curves"]),
}
SPINNING = 0.3  # seconds for which the other side's idle threads still take the cores


def timed(function, *arguments):
    clock = time.process_time if torch.get_num_threads() == 1 else time.perf_counter
    time.sleep(SPINNING)
    start, result = clock(), function(*arguments)
    return clock() - start, result


def called(pickled):
    function, *arguments = pickle.loads(pickled)
    return function(*arguments)


def call_in(pool, *call):
    """Pickled here: torch would do it on the pool's thread, whose OpenMP team then slows ours."""
    return pool.submit(called, pickle.dumps(call)).result()


def start_peer(name, network, threads):
    global PEER
    warnings.simplefilter("ignore")
    torch.set_num_threads(threads)
    PEER = Peer(name, network, timed)


def peer_side(method, given, ours):
    """`given` are images, or for a run their files."""
    compute = getattr(PEER, method)
    if method not in ("lime", "captum_occlusion", "captum_integrated_gradients", "plain_curves"):
        compute(given[:1], ours[:1])
    seconds, pairs = timed(compute, given, ours)
    expected, found = (
        torch.cat([one.flatten() for one in side]) for side in zip(*pairs, strict=True)
    )
    return seconds / len(given), float((found - expected).norm() / expected.norm())


def explained(module, images, work, options, samples):
    if work == "curves":
        heat = torch.randperm(images[0, 0].numel()).view_as(images[0, :1]) + 1.0
        maps = [xaibench.Attribution(heat, {}, target=0) for _ in images]
        for metric in ("deletion", "insertion"):
            scores = xaibench.score(module, images, maps, metric, **options)
            for made, score in zip(maps, scores, strict=True):
                made.details[metric] = score.value
        return maps
    if work != "lime":
        return xaibench.explain(module, images, work, **options)
    rand, kept = torch.rand, []

    def shared_draws(*shape, **settings):
        """The lime package gets these too. Its first sample is always the whole image."""
        draws = rand(*shape, **settings)
        if len(shape) == 2 and shape[0] == samples:
            draws[0] = 0
            kept.append(draws < 0.5)
        return draws

    with mock.patch.object(torch, "rand", shared_draws):
        maps = xaibench.explain(module, images, work, samples=samples, **options)
    for made, one in zip(maps, kept, strict=True):
        made.details["kept"] = one
    return maps


def run_from_files(entry, files, compared):
    """The time of a whole run, with its predictions, store and report; and its first gradients."""
    with tempfile.TemporaryDirectory() as folder:
        (photos := Path(folder, "photos")).mkdir()
        for number, file in enumerate(files):
            shutil.copy(file, photos / f"{number}.jpg")
        spec = {"dataset": {"use": "folder", "root": photos}, "models": [entry | {"id": "net"}]}
        spec |= {"explainers": SIX, "metrics": [], "analyses": []}
        seconds, run = timed(xaibench.run, spec, Path(folder, "run"))
        assert run.maps["status"].tolist() == ["ok"] * len(SIX) * len(files)
        maps = [run.attribution("net", "gradient", f"{n}.jpg") for n in range(compared)]
        for made in maps:
            made.details.update(run.attribution("net", "grad-cam", "0.jpg").details)
        return seconds, maps


def measure(name, files, arguments):
    entry = {"use": "timm", "arch": name, "pretrained": "." in name}
    entry |= {"size": arguments.size} if arguments.size else {}
    if arguments.study:
        entry = {"use": "pv-baseline"} if name == "baseline" else entry | {"use": "pv-transfer"}
        entry |= {"train": "head"}
    network = xaibench.resolve("model", entry).build(list("abcdef") if arguments.study else [])
    fit = network.preprocessing
    options = {"mean": fit.mean, "std": fit.std}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as peer:
        call_in(peer, start_peer, name, network, arguments.threads)
        for work in arguments.work:
            count = arguments.photos or WORK[work][0]
            chosen = files[:: max(1, len(files) // count)][:count]
            compared, again = min(len(chosen), arguments.peer_photos or count), float("nan")
            if work == "six-in-a-run":
                given, (first, maps) = chosen, run_from_files(entry, chosen, compared)
            else:
                given = torch.stack([fit.fit(xaibench.read_photo(file)).image for file in chosen])
                call = (explained, copy.deepcopy(network.module), given, work, options)
                first, maps = timed(*call, arguments.samples)
                if not arguments.once:
                    again, maps = timed(*call, arguments.samples)
            row = {"network": name, "work": work, "photos": len(chosen)}
            row |= {"first": first / len(chosen), "again": again / len(chosen)}
            for method in WORK[work][1]:
                seconds, apart = call_in(peer, peer_side, method, given[:compared], maps[:compared])
                ratios = {f"× {call}": seconds / row[call] for call in ("first", "again")}
                yield row | {"peer": method, "its time": seconds, **ratios, "apart": apart}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="of JPEG photos")
    parser.add_argument(
        "--networks",
        nargs="+",
        default=["resnet50.tv_in1k"],
        help="timm's; untagged names get random weights",
    )
    parser.add_argument("--study", action="store_true", help="with the photovoltaic study's head")
    parser.add_argument("--size", nargs=2, type=int)
    parser.add_argument("--work", nargs="+", choices=WORK, default=list(WORK))
    parser.add_argument("--photos", type=int)
    parser.add_argument(
        "--peer-photos", type=int, help="time the peer on fewer, as it has no set-up"
    )
    parser.add_argument("--samples", type=int, default=1200, help="for LIME")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--once", action="store_true", help="make no second call")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(arguments.threads)
    files = sorted(arguments.folder.rglob("*.jp*g"))
    # Imports and the plugins' loading count for neither side.
    tiny = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 8), torch.nn.ReLU(), torch.nn.Flatten())
    for name in ("integrated-gradients", "guided-backprop", "lrp"):
        xaibench.explain(tiny, torch.rand(1, 3, 8, 8), name)
    rows = []
    for name in arguments.networks:
        for row in measure(name, files, arguments):
            print(row, flush=True)
            rows.append(row)
    print(f"{torch.backends.cpu.get_cpu_capability()}, threads: {arguments.threads}")
    print(pd.DataFrame(rows).to_string(index=False, float_format="{:.3g}".format))


if __name__ == "__main__":
    main()
