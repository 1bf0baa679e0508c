"""Words for the WordNet ids that name ImageNet's folders."""

import re

import xaibench

_WORDNET_ID = re.compile(r"n\d{8}")


@xaibench.hookimpl
def xaibench_class_names(classes: list[str]) -> dict[str, str]:
    ids = list(filter(_WORDNET_ID.fullmatch, classes))
    if not ids:
        return {}
    from timm.data import ImageNetInfo

    # Neither list holds all of the other's classes.
    synonyms = ImageNetInfo("imagenet-22k").label_descriptions(as_dict=True)
    synonyms |= ImageNetInfo("imagenet-1k").label_descriptions(as_dict=True)
    return {one: synonyms[one].partition(",")[0] for one in ids if one in synonyms}
