"""One tiny vision transformer, in the ways that libraries write it."""

import re

import timm
import torch
import torchvision

from support import smooth_images

IMAGE = smooth_images(1, (32, 32))
WIDTH, HEADS, DEPTH = 8, 2, 3


def randomised(net):
    """With every parameter large enough to matter."""
    torch.manual_seed(0)
    for name, parameter in net.named_parameters():
        is_scale = parameter.ndim == 1 and not name.endswith("bias")
        is_matrix = name.endswith("weight") and parameter.ndim > 1
        parameter.data.normal_(is_scale, parameter[0].numel() ** -0.5 if is_matrix else 0.3)
    return net.eval()


def vit(fused=True, kind=timm.models.VisionTransformer, **options):
    shape = {"embed_dim": WIDTH, "depth": DEPTH, "num_heads": HEADS, "num_classes": 3}
    net = kind(**{"img_size": 32, "patch_size": 8} | shape | options)
    for block in net.blocks:
        block.attn.fused_attn = fused
    return randomised(net)


def torchvision_twin():
    net = torchvision.models.VisionTransformer(32, 8, DEPTH, HEADS, WIDTH, 4 * WIDTH, num_classes=3)
    names = {
        "cls_token": "class_token",
        "pos_embed": "encoder.pos_embedding",
        "patch_embed.proj": "conv_proj",
        "blocks.": "encoder.layers.encoder_layer_",
        "attn.qkv.": "self_attention.in_proj_",
        "attn.proj": "self_attention.out_proj",
        **{"norm1": "ln_1", "norm2": "ln_2", "fc1": "0", "fc2": "3", "norm.": "encoder.ln."},
        "head.": "heads.head.",
    }
    pattern = re.compile("|".join(map(re.escape, names)))
    state = vit().state_dict()
    net.load_state_dict({pattern.sub(lambda m: names[m[0]], key): state[key] for key in state})
    return net.eval()


def huggingface(kind="ViT", attention="sdpa", **options):
    import transformers

    shape = {"hidden_size": WIDTH, "num_hidden_layers": 2, "num_attention_heads": HEADS}
    shape |= {"intermediate_size": 16, "image_size": 32, "patch_size": 8, "num_labels": 3}
    config = getattr(transformers, f"{kind}Config")(**shape, **options)
    create = transformers.AutoModelForImageClassification.from_config
    return randomised(create(config, attn_implementation=attention))


def swin(fused=True):
    shape = {"embed_dim": WIDTH, "depths": (2, 2), "num_heads": (2, 2), "window_size": 2}
    net = timm.models.SwinTransformer(32, 4, num_classes=3, **shape)
    for layer in net.modules():
        layer.fused_attn = fused
    return randomised(net)


TWINS = {
    "unfused": (vit, lambda: vit(fused=False)),
    "torchvision": (vit, torchvision_twin),
    "huggingface": (huggingface, lambda: huggingface(attention="eager")),
}
