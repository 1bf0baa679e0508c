"""How a photo becomes a network's input."""

from dataclasses import replace
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator
from torch import Tensor
from torch.nn.functional import pad

from xaibench.contracts.component import Parameters
from xaibench.image.reading import Photo
from xaibench.image.resizing import Interpolation, opencv, resample, resize, resize_mask


def _repeated(times: int, element: type) -> BeforeValidator:
    def widen(value: Any) -> Any:
        value = value.tolist() if hasattr(value, "tolist") else value
        return value if isinstance(value, list | tuple) else (value,) * times

    return BeforeValidator(widen, json_schema_input_type=element | list[element])  # type: ignore[valid-type]


Size = Annotated[tuple[PositiveInt, PositiveInt], _repeated(2, int)]
Resize = Literal["stretch", "crop", "letterbox"]
CropRounding = Literal["nearest", "down"]
Channels = Literal["rgb", "bgr", "grey"]
Mean = Annotated[tuple[float, ...], Field(min_length=1), _repeated(1, float)]
Std = Annotated[tuple[PositiveFloat, ...], Field(min_length=1), _repeated(1, float)]


class Preprocessing(Parameters):
    """The geometry and normalisation that a network expects."""

    size: Size
    """The height and width that the network takes."""
    resize: Resize = "stretch"
    """How a photo of another shape is fitted: stretched, cropped at its centre or padded."""
    short_side: PositiveInt | None = None
    """Resize the shorter side to this, then crop `size` from the centre: 256 for Resize(256) and
    CenterCrop(224). With `resize: stretch`, both sides: Resize((256, 256))."""
    interpolation: Interpolation = "bilinear"
    """Plain names are Pillow's, as torchvision resizes a PIL picture; opencv- is cv2.resize, as in
    albumentations; uint8- and float- are torchvision on such a tensor."""
    crop_rounding: CropRounding = "nearest"
    """How a crop's offset is rounded: nearest in torchvision and timm, down in most others."""
    fill: Mean = (0.0,)
    """The colour of a letterbox's padding, as RGB in [0, 1]."""
    channels: Channels = "rgb"
    """What the network takes."""
    mean: Mean
    """What is subtracted from values in [0, 1], in the network's channel order; 0 for none."""
    std: Std
    """What they are then divided by; 1 for none."""

    @model_validator(mode="before")
    @classmethod
    def _short_side_implies_a_crop(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("short_side"):
            return {"resize": "crop"} | given
        return given

    @model_validator(mode="after")
    def _library_is_present(self) -> Self:
        if self.interpolation.startswith("opencv-"):
            opencv()
        return self

    @model_validator(mode="after")
    def _one_value_per_channel(self) -> Self:
        count = 1 if self.channels == "grey" else 3
        if not {len(self.mean), len(self.std)} <= {1, count}:
            raise ValueError(f"with channels: {self.channels}, mean and std need {count} value(s)")
        if len(self.fill) not in (1, 3) or not all(0 <= value <= 1 for value in self.fill):
            raise ValueError("fill needs one or three values from 0 to 1")
        return self

    @property
    def normalised_zero(self) -> Tensor:
        """The colour that the network gets as 0, as 3×1×1 RGB."""
        mean = self.mean[::-1] if self.channels == "bgr" else self.mean
        return torch.tensor(mean).expand(3).view(3, 1, 1)

    def fit(self, photo: Photo) -> Photo:
        """The photo at the network's size, its masks following the same geometry."""
        grey = self.channels == "grey" and len(photo.image) == 3
        image = resample(photo.image, self.scaled_size(photo.image), self.interpolation, grey)
        fitted = self._centred(image).expand(len(photo.image), -1, -1).contiguous()
        if any(self.fill):
            inside = self._centred(image.new_ones(image.shape[1:])).bool()
            fitted = fitted.where(inside, fitted.new_tensor(self.fill).view(-1, 1, 1))
        return replace(
            photo,
            image=fitted,
            mask=None if photo.mask is None else self._fit_mask(photo.mask),
            regions={name: self._fit_mask(mask) for name, mask in photo.regions.items()},
            numbers=None,
            boxes=None,
        )

    def fit_map(self, values: Tensor) -> Tensor:
        """An attribution map of the whole photo in the same geometry, its values not rounded."""
        return self._centred(resize(values, self.scaled_size(values)))

    def unfit_map(self, values: Tensor, image: Tensor) -> Tensor:
        """A map at the network's size, laid over the whole of `image`; 0 where a crop hid it."""
        undone = [-margin for margin in self._margins(self.scaled_size(image))]
        return resize(pad(values, undone), (image.shape[-2], image.shape[-1]))

    def unfit_boxes(self, edges: Tensor, image: Tensor) -> Tensor:
        """Left, top, right and bottom in fractions of the network's input, as those of `image`."""
        left, _, top, _ = self._margins(scaled := self.scaled_size(image))
        pixels = edges * edges.new_tensor(self.size[::-1] * 2) - edges.new_tensor([left, top] * 2)
        return pixels / edges.new_tensor(scaled[::-1] * 2)

    def _fit_mask(self, mask: Tensor) -> Tensor:
        return self._centred(resize_mask(mask, self.scaled_size(mask)))

    def scaled_size(self, array: Tensor) -> tuple[int, int]:
        """The height and width before cropping or padding."""
        (height, width), (rows, columns) = array.shape[-2:], self.size
        short_side = self.short_side or min(self.size)
        if self.resize == "crop" and (self.short_side or rows == columns):
            # torchvision rounds the longer side down, and albumentations to the nearest.
            rounded = round if self.interpolation.startswith("opencv-") else int
            shortest = min(height, width)
            return rounded(short_side * height / shortest), rounded(short_side * width / shortest)
        rows, columns = (side * short_side // min(self.size) for side in self.size)
        if self.resize == "stretch":
            return rows, columns
        factor = (max if self.resize == "crop" else min)(rows / height, columns / width)
        return max(1, round(height * factor)), max(1, round(width * factor))

    def _centred(self, array: Tensor) -> Tensor:
        """Cropped or padded with zeros to `size`."""
        margins = self._margins(array.shape[-2:])
        return pad(array, margins) if any(margins) else array

    def _margins(self, scaled_size: tuple[int, ...]) -> list[int]:
        """As `pad` takes them. Negative ones crop."""
        margins: list[int] = []
        for wanted, found in zip(self.size, scaled_size, strict=True):
            spare = wanted - found
            to_nearest = spare < 0 and self.crop_rounding == "nearest"
            before = round(spare / 2) if to_nearest else int(spare / 2)
            margins = [before, spare - before, *margins]
        return margins
