"""Cases outside a run, for `xaibench.explain` and `score`. Nothing of them is stored."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal, Self, get_args
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from xaibench.contracts import ClassOutput, Predictor, outline
from xaibench.contracts.case import CaseInputs
from xaibench.contracts.network import Network
from xaibench.contracts.outputs import FirstPass, Reader
from xaibench.contracts.preprocessing import Preprocessing
from xaibench.contracts.task import Target
from xaibench.devices import Precision, choose_device
from xaibench.errors import InputError
from xaibench.image import Photo, resize_mask
from xaibench.isolation import plain_torch
from xaibench.model.predictor import BatchedPredictor, Runtime
from xaibench.spec.resolver import active_resolver, resolve
from xaibench.spec.schema import Settings
from xaibench.spec.validation import validate

Images = Tensor | np.ndarray | Sequence[Tensor]
ClassIndices = int | Sequence[int] | Tensor | np.ndarray
# Resizing in float32 can leave a value this far outside [0, 1].
_ROUNDING = 1e-4
# So that a series of calls probes and tunes once. The entry ends with the caller's module.
_latest: WeakKeyDictionary[nn.Module, tuple[object, BatchedPredictor]] = WeakKeyDictionary()


@dataclass(frozen=True)
class CallOptions:
    """What a spec would say of the model and the photos."""

    mean: Any = None
    std: Any = None
    channels: str = "rgb"
    task: Any = None
    output: str | int | None = None
    returns: Literal["logits", "probabilities"] | None = None
    target: ClassIndices | None = None
    classes: Sequence[str] | None = None
    labels: ClassIndices | None = None
    masks: Images | None = None
    background: Images | None = None
    seed: int = 0
    precision: Precision = "float32"
    device: str | torch.device | None = None

    def __post_init__(self) -> None:
        if self.returns not in (None, "logits", "probabilities"):
            raise InputError(f"`returns` is logits or probabilities, not {self.returns!r}.")
        validate(Settings, {"precision": self.precision, "seed": self.seed}, Path.cwd())

    @classmethod
    def split_off(cls, options: dict[str, Any]) -> tuple[Self, dict[str, Any]]:
        """These options, and the rest, which are the component's parameters."""
        names = {field.name for field in fields(cls)}
        if options.get("output") in get_args(ClassOutput):
            names.remove("output")  # the component's parameter of that name, not the network's
        own = cls(**{name: value for name, value in options.items() if name in names})
        return own, {name: value for name, value in options.items() if name not in names}

    def network(self, module: nn.Module, size: tuple[int, int]) -> Network:
        given = {
            "size": size,
            "channels": self.channels,
            "mean": 0 if self.mean is None else self.mean,
            "std": 1 if self.std is None else self.std,
        }
        preprocessing = validate(Preprocessing, given, Path.cwd())
        return Network(
            module, preprocessing, self.classes, output=self.output, returns=self.returns
        )


class _PredictedTarget(Target):
    """An image's predicted class, from the first pass that is made: if possible an explainer's."""

    def __init__(self, model: BatchedPredictor, image: Tensor) -> None:
        self._model, self._image = model, image
        self._index: int | None = None

    @property
    def index(self) -> int:
        if self._index is None:
            return self.index_given(self._model(self._image[None])[0])
        return self._index

    def index_given(self, outputs: Tensor) -> int:
        if self._index is None:
            self._index = self._model.first_target(outputs.float()).index
        return self._index


def make_predictor(
    network: Network,
    device: str | torch.device | None,
    task: Any,
    precision: Precision = "float32",
    photos: Tensor | None = None,
) -> BatchedPredictor:
    """As for `xaibench.predictor`, with no passes expected yet."""
    hook = active_resolver().registry.hook.xaibench_fast_path
    runtime = Runtime(resolve("task", task), choose_device(device), precision, hook)

    def choose_reader(network: Network, first_pass: FirstPass) -> Reader:
        return runtime.task.reader(network, replace(first_pass, is_for_run=False))

    with plain_torch():
        model = BatchedPredictor(network, runtime, photos, choose_reader)
    runtime.task.check(model.classes)
    return model


def make_cases(
    module: nn.Module,
    pixels: Tensor,
    options: CallOptions,
    passes: float,
    explainer_predicts: bool = False,
) -> list[CaseInputs]:
    """One for each of the `checked_images`. `passes` is about what each will cost."""
    count, size = len(pixels), image_size(pixels)
    model = _reused_predictor(options.network(module, size), pixels, options)
    # The choice ignores earlier calls, so that a call gives the same bits each time.
    model.fast_path.restart()
    model.fast_path.expect(count * passes)
    references = pixels if options.background is None else checked_images(options.background)
    masks = [None] * count if options.masks is None else _masks(options.masks, count, size)
    labels = [None] * count if options.labels is None else _indices(options.labels, count, model)
    targets = _targets(model, pixels, options.target, explainer_predicts)

    def background(wanted: int) -> Tensor:
        return references[torch.arange(wanted) % len(references)]

    return [
        CaseInputs(
            name=str(n),
            photo=Photo(image, masks[n]),
            label=labels[n],
            target=targets[n],
            model=model,
            seed=options.seed,
            background=background,
        )
        for n, image in enumerate(pixels)
    ]


def image_size(pixels: Tensor) -> tuple[int, int]:
    return pixels.shape[2], pixels.shape[3]


def _reused_predictor(network: Network, photos: Tensor, options: CallOptions) -> BatchedPredictor:
    """That of the last call, if neither the module nor how it is read has changed since."""
    module, device = network.module, choose_device(options.device)
    reading = (network.classes, network.output, network.returns, options.task, options.precision)
    terms = (outline(module), network.preprocessing, repr(reading), device)
    known, model = _latest.pop(module, (None, None))
    if not (model and known == terms and model.stands_for(module)):
        _latest.clear()
        model = make_predictor(network, device, options.task, options.precision, photos)
    _latest[module] = (terms, model)
    return model


def _targets(
    model: BatchedPredictor, pixels: Tensor, given: ClassIndices | None, explainer_predicts: bool
) -> list[Target]:
    if given is not None:
        return list(map(model.target_for, pixels, _indices(given, len(pixels), model)))
    if explainer_predicts and not model.has_own_targets:
        return [_PredictedTarget(model, image) for image in pixels]
    return list(map(model.first_target, model(pixels)))


def _masks(given: Images, count: int, size: tuple[int, int]) -> list[Tensor]:
    check_one_each(given, count, "masks")
    planes = [torch.as_tensor(mask).cpu().float().squeeze(0) for mask in given]
    return [resize_mask(plane > plane.max() / 2, size) for plane in planes]


def checked_images(images: Images) -> Tensor:
    """A copy as N×3×H×W float32 on the CPU."""
    stacked = images if isinstance(images, Tensor | np.ndarray) else torch.stack(list(images))
    pixels = torch.as_tensor(stacked).detach().to("cpu", torch.float32, copy=True).contiguous()
    pixels = pixels[None] if pixels.ndim == 3 else pixels
    if pixels.ndim != 4 or pixels.shape[1] != 3 or not pixels.numel():
        raise InputError(
            f"Images must be N×3×H×W, not {tuple(pixels.shape)}. "
            "For a grey network, repeat the channel and pass channels='grey'."
        )
    if not -_ROUNDING <= pixels.min() <= pixels.max() <= 1 + _ROUNDING:
        raise InputError(
            f"Images must lie in [0, 1], not [{pixels.min():.3g}, {pixels.max():.3g}]. "
            "Pass them before normalisation, with `mean` and `std`."
        )
    return pixels


def _indices(given: Any, count: int, model: Predictor) -> list[int]:
    values = torch.as_tensor(given).flatten().tolist()
    values = values * count if len(values) == 1 else values
    check_one_each(values, count, "class indices")
    if wrong := [value for value in values if value not in range(len(model.classes))]:
        raise InputError(
            f"{wrong[0]} is no class index: the model has {len(model.classes)} classes."
        )
    return [int(value) for value in values]


def check_one_each(values: Any, count: int, what: str) -> None:
    if len(values) != count:
        raise InputError(f"There are {count} images but {len(values)} {what}.")
