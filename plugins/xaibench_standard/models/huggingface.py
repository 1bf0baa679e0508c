"""Vision models from Hugging Face transformers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

import xaibench
from xaibench.errors import listing, need_extra
from xaibench_standard.models.checkpoint import Checkpoint
from xaibench_standard.models.processor import read_colours, read_geometry
from xaibench_standard.models.published import PublishedModel, last_layer, published_classes
from xaibench_standard.models.saved_classes import ordered_names
from xaibench_standard.models.weights import State, load_weights

_HEADS = {"detection": "ForObjectDetection", "segmentation": "ForSemanticSegmentation"}
_PROBLEMS = {"multi_label_classification": "multi-label", "regression": "regression"}


class HuggingFaceModel(PublishedModel):
    """A transformers classifier, segmenter or detector, by its name on the Hub or from a folder.

    Its image processor gives the preprocessing. Code in a repository is never run.
    """

    name = "huggingface"
    repo: str | None = None
    """Such as google/vit-base-patch16-224."""
    revision: str | None = None
    """A branch, tag or commit of the repository."""
    folder: Path | None = None
    """In place of `repo`: what save_pretrained wrote."""

    def model_post_init(self, context: Any) -> None:
        need_extra("huggingface", "transformers")
        if (self.repo is None) == (self.folder is None):
            raise xaibench.InputError("Give either `repo` or `folder`.")

    def downloads(self) -> list[str]:
        return [self.repo] if self.repo else []

    def build(self, classes: Sequence[str]) -> xaibench.Network:
        from transformers import AutoConfig

        with _quietly():
            config = self._load(AutoConfig)
            self._check_task(config)
            if self.weights:
                module, names = self._with_own_weights(config, Checkpoint(self.weights), classes)
            else:
                module, names = self._as_saved(config, classes)
            return xaibench.Network(module, self._preprocessing(), names or None)

    def verify(self, predictions: pd.DataFrame, classes: Sequence[str]) -> Iterator[str]:
        yield from super().verify(predictions, classes)
        if self.task_name in _HEADS and not (self.resize or self.short_side):
            with _quietly():
                processor = self._processor()
                if processor and read_geometry(processor, read_colours(processor)) is None:
                    yield (
                        "Its processor keeps each photo's proportions, but a run needs one size, "
                        "so photos are stretched. Give `size` the proportions of yours."
                    )

    def _check_task(self, config: Any) -> None:
        saved_as = " ".join(config.architectures or ())
        tasks = [task for task, head in _HEADS.items() if head in saved_as]
        if config.problem_type in _PROBLEMS:
            tasks.append(_PROBLEMS[config.problem_type])
        if tasks and not (self.task or self.train):
            raise xaibench.InputError(f"This is a model for {tasks[0]}. Set `task: {tasks[0]}`.")

    def _auto_class(self) -> Any:
        import transformers

        head = _HEADS.get(self.task_name, "ForImageClassification")
        return getattr(transformers, f"AutoModel{head}")

    def _as_saved(self, config: Any, classes: Sequence[str]) -> tuple[nn.Module, Sequence[str]]:
        if self.train:
            names = self.own_classes(classes)
            config.num_labels = len(names)
        else:
            names = self.classes or _named_classes(config, classes)
            if not names:  # A classifier needs names. Other tasks can number their outputs.
                names = classes if self.task else self.own_classes(classes)
        module, report = self._load(
            self._auto_class(),
            config=config,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
        )
        self._check_complete(report, module.base_model_prefix)
        return module, names

    def _with_own_weights(
        self, config: Any, checkpoint: Checkpoint, classes: Sequence[str]
    ) -> tuple[nn.Module, Sequence[str]]:
        create = partial(self._auto_class().from_config, trust_remote_code=False)
        module = create(config)
        if self.task_name in _HEADS:
            load_weights(module, checkpoint, self.weights_key, rename=partial(_renamed, module))
            own = self.saved_classes(checkpoint, classes) or _named_classes(config, classes)
            return module, own or classes
        head = last_layer(module)
        outputs = checkpoint.outputs(head)
        names: Sequence[str] = self.saved_classes(checkpoint, classes)
        if not names and outputs == config.num_labels and not self.train:
            names = _named_classes(config, classes)
        names = published_classes(names or self.own_classes(classes), classes)
        count = 1 if outputs == 1 else len(names)
        if count != config.num_labels:
            config.num_labels = count
            module = create(config)
        load_weights(
            module.float(),
            checkpoint,
            self.weights_key,
            classifier=(f"{head}.",),
            will_train=self.train is not None,
            rename=partial(_renamed, module),
        )
        return module, names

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
                f"{listing(in_backbone or lacking, 4)}.{advice}"
            )

    def _processor(self) -> Any:
        from transformers import AutoImageProcessor

        if self.folder and not any(self.folder.glob("*processor_config.json")):
            return None
        return self._load(AutoImageProcessor)

    def _preprocessing(self) -> xaibench.Preprocessing:
        if (processor := self._processor()) is None:
            if self.size and self.mean and self.std:
                return self.preprocessing(self.size, self.mean, self.std)
            raise xaibench.InputError(
                f"{self.folder} has no image processor: save it there, or give size, mean and std."
            )
        found = read_colours(processor)
        # Training starts anew, and a crop would hide faults near the edges from it.
        geometry = {} if self.train else read_geometry(processor, found)
        if geometry is None and not (self.resize or self.short_side or self.task_name in _HEADS):
            raise xaibench.InputError(
                f"{type(processor).__name__} resizes photos in a way that can't be reproduced "
                "exactly. Choose the nearest with `size`, `resize` and `short_side`."
            )
        return self.preprocessing(found.size, found.mean, found.std, found.channels, geometry)


def _named_classes(config: Any, classes: Sequence[str]) -> Sequence[str]:
    words = ordered_names(config.id2label, classes)
    return published_classes(words, classes) if words else []


def _renamed(module: Any, state: State) -> dict[str, Tensor]:
    """Under today's keys. transformers renames layers, and translates only as it loads them."""
    loaded, report = type(module).from_pretrained(
        None,
        config=module.config,
        state_dict=dict(state),
        output_loading_info=True,
        ignore_mismatched_sizes=True,
    )
    # What transformers made up or dropped is restored, for `load_weights` to name.
    renamed = {k: v for k, v in loaded.state_dict().items() if k not in report["missing_keys"]}
    for misfit in report["mismatched_keys"]:
        if isinstance(misfit, str):
            renamed.pop(misfit, None)
        else:
            renamed[misfit[0]] = torch.zeros(misfit[1])
    return renamed | {key: torch.zeros(()) for key in report["unexpected_keys"]}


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
