"""Checks gradient, grad-cam, occlusion and lime against plain computations on timm's families.

    python tests/benchmarks/bench_architectures.py [NAME...]

The weights are random, so nothing is downloaded. It exits with 1 if a map differs.
"""

import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from architectures import TOLERANCES, compare, misses

CONVOLUTIONAL = """
    resnet10t seresnext26d_32x4d res2net50_48w_2s resnest14d skresnet18 densenet121 dla34
    regnety_002 tf_efficientnet_lite0 mixnet_s mobilenetv3_small_050 mobilenetv4_conv_small_050
    ghostnet_050 rexnet_100 repvgg_a0 mobileone_s0 ese_vovnet19b_dw cs3darknet_focus_s
    convnext_atto convnextv2_atto test_nfnet hgnetv2_b0 starnet_s050 fasternet_t0
    inception_next_atto focalnet_tiny_srf mambaout_femto
"""
HYBRID = """
    mobilevit_xxs edgenext_xx_small fastvit_t8 repvit_m0_9 poolformer_s12
    pvt_v2_b0 tiny_vit_5m_224
"""
SHALLOW = {"depth": 2, "layer": "blocks.1.norm1"}
# `layer` is where Grad-CAM belongs, if not at timm's own features.
ARCHITECTURES = {name: {} for name in (CONVOLUTIONAL + HYBRID).split()} | {
    "efficientvit_b0": {"layer": "head.in_conv"},
    "xcit_nano_12_p16_224": {"depth": 2, "layer": "cls_attn_blocks.1.norm1"},
    "cait_xxs24_224": {"depth": 2, "layer": "blocks"},
    "inception_v3": {"side": 108},
    "vit_tiny_patch16_224": SHALLOW,
    "deit_tiny_distilled_patch16_224": SHALLOW,
    "vit_small_patch14_reg4_dinov2": SHALLOW | {"side": 56, "reg_tokens": 12},
    "eva02_tiny_patch14_224": {"side": 56, "depth": 2},
    "swin_tiny_patch4_window7_224": {"depths": (2, 2, 2, 2), "embed_dim": 24},
    "crossvit_tiny_240": {"side": 96, "img_scale": (1, 1)},
    "resmlp_12_224": {},
    "gmlp_ti16_224": {},
}


def main(names):
    wrong = []
    for name in names or ARCHITECTURES:
        start = time.perf_counter()
        try:
            errors, taken = compare(name, **ARCHITECTURES[name])
        except Exception as error:
            wrong.append(name)
            print(f"{name}: FAILED {error!r}", flush=True)
            continue
        cells = [
            f"{key} {'n/a' if errors.get(key) is None else f'{errors[key]:.0e}'}"
            for key in TOLERANCES
        ]
        if missed := misses(errors):
            wrong.append(name)
            cells.append(f"WRONG: {' '.join(missed)}")
        seconds = time.perf_counter() - start
        print(name, *cells, *taken.values(), f"{seconds:.0f} s", sep=" | ", flush=True)
    print(f"{len(wrong)} of {len(names or ARCHITECTURES)} differ", *wrong)
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
