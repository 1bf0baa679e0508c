"""How a photo becomes a network's input."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator
from torch import Tensor
from torch.nn.functional import pad

from xaibench.contracts.component import Parameters
from xaibench.imaging.images import Photo, resize, resize_mask


def _repeated(times: int, element: type) -> BeforeValidator:
    def widen(value: Any) -> Any:
        value = value.tolist() if hasattr(value, "tolist") else value
        return value if isinstance(value, list | tuple) else (value,) * times

    return BeforeValidator(widen, json_schema_input_type=element | list[element])  # type: ignore[valid-type]


Size = Annotated[tuple[PositiveInt, PositiveInt], _repeated(2, int)]
Resize = Literal["stretch", "crop", "letterbox"]
Channels = Literal["rgb", "bgr", "grey"]
Mean = Annotated[tuple[float, ...], Field(min_length=1), _repeated(1, float)]
Std = Annotated[tuple[PositiveFloat, ...], Field(min_length=1), _repeated(1, float)]


class Preprocessing(Parameters):
    """The geometry and normalisation that a network expects."""

    size: Size
    """The height and width that the network takes."""
    resize: Resize = "stretch"
    """How a photo of another shape is fitted: stretched, cropped at its centre or padded."""
    channels: Channels = "rgb"
    """What the network takes."""
    mean: Mean
    """What is subtracted from values in [0, 1], in the network's channel order; 0 for none."""
    std: Std
    """What they are then divided by; 1 for none."""

    @model_validator(mode="after")
    def _one_value_per_channel(self) -> Self:
        count = 1 if self.channels == "grey" else 3
        if not {len(self.mean), len(self.std)} <= {1, count}:
            raise ValueError(f"with channels: {self.channels}, mean and std need {count} value(s)")
        return self

    def fit(self, photo: Photo) -> Photo:
        """The photo at the network's size, its masks following the same geometry."""
        return replace(
            photo,
            image=self._fitted(photo.image, resize).clamp(0, 1),
            mask=None if photo.mask is None else self._fitted(photo.mask, resize_mask),
            regions={name: self._fitted(mask, resize_mask) for name, mask in photo.regions.items()},
        )

    def _fitted(self, array: Tensor, scale: Callable[[Tensor, tuple[int, int]], Tensor]) -> Tensor:
        if self.resize == "stretch":
            return scale(array, self.size)
        (height, width), (rows, columns) = array.shape[-2:], self.size
        factor = (max if self.resize == "crop" else min)(rows / height, columns / width)
        scaled = scale(array, (max(1, round(height * factor)), max(1, round(width * factor))))
        spare_rows, spare_columns = rows - scaled.shape[-2], columns - scaled.shape[-1]
        top, left = int(spare_rows / 2), int(spare_columns / 2)
        # Negative padding crops.
        return pad(scaled, (left, spare_columns - left, top, spare_rows - top))
