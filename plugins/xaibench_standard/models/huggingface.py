"""Image classifiers from Hugging Face transformers."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from PIL import Image

import xaibench
from xaibench_standard.models.published import PublishedModel, published_classes
from xaibench_standard.models.weights import load_weights


class HuggingFaceModel(PublishedModel):
    """A transformers image classifier, by its name on the Hub or from a folder.

    Its image processor gives size, mean, std and channel order. Code in a repository is never run.
    """

    name = "huggingface"
    repo: str | None = None
    """Such as google/vit-base-patch16-224."""
    revision: str | None = None
    """A branch, tag or commit of the repository."""
    folder: Path | None = None
    """In place of `repo`: what save_pretrained wrote."""

    def model_post_init(self, context: Any) -> None:
        xaibench.need_extra("huggingface", "transformers")
        if (self.repo is None) == (self.folder is None):
            raise xaibench.InputError("Give either `repo` or `folder`.")

    def build(self, classes: Sequence[str]) -> xaibench.Network:
        from transformers import AutoConfig, AutoModelForImageClassification

        with _quietly():
            config = self._load(AutoConfig)
            words = [str(config.id2label[index]) for index in range(config.num_labels)]
            unnamed = all(re.fullmatch(r"LABEL_\d+", word) for word in words)
            if self.train or self.weights:
                names = self.own_classes(classes)
                config.num_labels = len(names)
            elif unnamed or len(words) == 1:
                names = self.own_classes(classes)
            else:
                names = self.classes or published_classes(words, classes)
            module, report = self._load(
                AutoModelForImageClassification,
                config=config,
                output_loading_info=True,
                ignore_mismatched_sizes=True,
            )
            preprocessing = self._preprocessing()
        if self.weights:
            load_weights(module, self.weights)
        else:
            self._check_complete(report, module.base_model_prefix)
        return xaibench.Network(module, preprocessing, names)

    def _load(self, loader: Any, **options: Any) -> Any:
        source = str(self.folder or self.repo)
        return loader.from_pretrained(
            source, revision=self.revision or "main", trust_remote_code=False, **options
        )

    def _check_complete(self, report: dict[str, Any], backbone: str) -> None:
        """transformers fills what a checkpoint lacks with random numbers, and only warns."""
        misfits = [key if isinstance(key, str) else key[0] for key in report["mismatched_keys"]]
        lacking = sorted({*report["missing_keys"], *misfits})
        in_backbone = [key for key in lacking if key.startswith(f"{backbone}.")]
        if in_backbone or (lacking and not self.train):
            advice = "" if in_backbone else " Train a classifier with `train: head`."
            raise xaibench.InputError(
                f"{self.folder or self.repo} has no fitting weights for "
                f"{xaibench.listing(in_backbone or lacking, 4)}.{advice}"
            )

    def _preprocessing(self) -> xaibench.Preprocessing:
        """Read from what the processor does to plain colours, as each spells its settings anew."""
        from transformers import AutoImageProcessor

        if self.folder and not any(self.folder.glob("*processor_config.json")):
            if self.size and self.mean and self.std:
                return self.preprocessing(self.size, self.mean, self.std)
            raise xaibench.InputError(
                f"{self.folder} has no image processor: save it there, or give size, mean and std."
            )
        colours = [Image.new("RGB", (256, 256), colour) for colour in ("black", "white", "red")]
        pixels = self._load(AutoImageProcessor)(colours, return_tensors="pt")["pixel_values"]
        size = pixels.shape[2:]
        black, white, red = pixels[:, :, size[0] // 2, size[1] // 2].double()
        channels: xaibench.Channels = "bgr" if torch.isclose(red[-1], white[-1]) else "rgb"
        std = 1 / (white - black)
        mean, std = (values.round(decimals=6).tolist() for values in (-black * std, std))
        return self.preprocessing(tuple(size), mean, std, channels)


@contextmanager
def _quietly() -> Iterator[None]:
    """Without transformers' progress bars and its report of what `_check_complete` checks."""
    from transformers.utils import logging

    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()
