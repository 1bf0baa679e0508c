"""What an analysis is handed."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from xaibench.contracts.attribution import Attribution, Score
from xaibench.contracts.photos import Photos
from xaibench.contracts.plan import Plan, Split
from xaibench.contracts.predictor import Predictor
from xaibench.contracts.records import Index
from xaibench.contracts.results import Results
from xaibench.contracts.task import Prediction
from xaibench.image import Photo
from xaibench.keys import note_read


class _RecordingPlan(Plan):
    """A plan of which only the parts that a job looks at enter its key."""

    def __getattribute__(self, name: str) -> Any:
        if name == "dataset":
            note_read("dataset", "items", "pixels", "masks")
        elif name in Plan.__dataclass_fields__:
            note_read(f"plan:{name}")
        return super().__getattribute__(name)


class Evidence(Results):
    """What an analysis gets: the results so far, and the photos and models to experiment with.

    It records what is read of it, so the analysis runs again only when one of those inputs changes.
    """

    def __init__(
        self,
        index: Index,
        load: Callable[[str], Any],
        plan: Plan,
        photos: Photos,
        split: Split,
        models: dict[str, Predictor],
        explain: Callable[[str, Any, Tensor, int], Attribution],
        seed: int,
        score: Callable[[str, str, Any, int, int], Score],
    ) -> None:
        super().__init__(index, load)
        self._plan, self._split, self._models, self._explain = plan, split, models, explain
        self._score = score
        self.photos = photos
        """All readable photos of the dataset."""
        self.seed = seed
        """Derived from the run's seed and the analysis's name."""
        self.generator = torch.Generator().manual_seed(seed)
        """A random number generator with that seed."""

    @property
    def images(self) -> pd.DataFrame:
        """Every photo of the dataset. Which of them are explained is in `maps`."""
        return super().images.drop(columns="explained")

    @property
    def plan(self) -> Plan:
        """The spec's components, by id."""
        return _RecordingPlan(**vars(self._plan))

    @property
    def split(self) -> Split:
        """Which photos are for training, validation and evaluation."""
        note_read("split")
        return self._split

    @property
    def models(self) -> dict[str, Predictor]:
        """Each model by its id, ready to be called on images."""
        note_read("models")
        return dict(self._models)

    def predictions_of(self, model: str) -> list[Prediction]:
        """A model's predictions in the form that its task takes."""
        rows = self.grouped(self.predictions).dropna(subset="predicted")
        known, items = self.models[model], self.photos.items
        return [
            Prediction(
                item=items[row.image],
                group=row.group,
                classes=known.classes,
                preprocessing=known.preprocessing,
                outputs=partial(self.outputs, model, row.image),
                photo=partial(self.photos.read, row.image),
            )
            for row in rows[rows["model"] == model].itertuples()
        ]

    def view(self, model: str, image: str) -> Photo:
        """A photo as this model sees it."""
        return self.photos.read(image, self.models[model].preprocessing)

    def explain(self, model: str, explainer: Any, image: Tensor, target: int) -> Attribution:
        """Explain any 3×H×W image at the model's size with any spec entry. Nothing is stored."""
        note_read("models")
        return self._explain(model, explainer, image, target)

    def score(
        self, model: str, explainer: str, metric: Any, case: int, map_of: int | None = None
    ) -> Score:
        """Score one of the run's maps with any spec entry or metric's id, and store the result.

        `case` counts that model's and explainer's rows in `maps`, from 0. With `map_of`, that
        case's map is scored in its place. A score without a value is NaN, and has a `status`.
        """
        note_read("models", "plan:metrics", "results:maps")
        return self._score(model, explainer, metric, case, case if map_of is None else map_of)
