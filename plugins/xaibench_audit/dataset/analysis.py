"""The analysis `dataset-audit`, which puts the checks of the photos together."""

from collections.abc import Iterator

import pandas as pd
from pydantic import Field, NonNegativeInt

import xaibench
from xaibench.contracts import Encoder, Gap, Output, Photos, Plan, Terms
from xaibench.errors import listing
from xaibench.keys import digest
from xaibench_audit.dataset.blind import blind_tests
from xaibench_audit.dataset.duplicates import Duplicates
from xaibench_audit.dataset.labels import (
    LEAST_PHOTOS,
    classes_of,
    independent_photos,
    labelled_photos,
)
from xaibench_audit.dataset.properties import (
    predictive_properties,
    property_findings,
    property_table,
)
from xaibench_audit.dataset.wrong_labels import label_check
from xaibench_audit.encoders import Dinov2, OwnFeatures
from xaibench_audit.twins import TWIN, find_pairs

_TERMS = {
    "twin": "A near-identical copy of a photo.",
    "leak": "An evaluated photo with a twin among the training photos.",
    "balanced accuracy": "The mean of the classes' recalls, so that small classes count equally.",
}
_DEFAULT_ENCODER = Dinov2(size=112, depth=12)
"""Not the audited model: one that was trained on these labels has learned the wrong ones too."""


class DatasetAudit(xaibench.Analysis):
    """Near-duplicates, leaks, wrong labels, and classes that their files or borders give away."""

    name = "dataset-audit"
    standalone = True
    title = "Dataset audit"
    question = "Can the photos and their labels be trusted?"
    findings = (
        "duplicate",
        "label-conflict",
        "leak",
        "look-alike",
        "file-property",
        "dataset-bias",
        "suspect-label",
    )
    similarity: float = Field(TWIN, ge=0.5, le=1)
    """The least correlation of fine detail between two aligned photos that makes them twins."""
    encoder: Encoder | None = None
    """The features by which labels are checked; by default `dinov2` at size 112."""
    label_photos: NonNegativeInt = 5000
    """The most photos whose labels are checked, evenly from the classes; 0 for none."""

    def downloads(self) -> list[str]:
        return self._wanted_encoder().downloads() if self.label_photos else []

    def fingerprint(self, folders: bool = True) -> str:
        in_use = self._wanted_encoder().available().fingerprint() if self.label_photos else None
        return digest(super().fingerprint(folders), in_use)

    def passes(self, plan: Plan) -> float:
        """The encoder's, which costs about as much as a common network."""
        return min(self.label_photos, len(plan.items))

    def _wanted_encoder(self) -> Encoder:
        return self.encoder or _DEFAULT_ENCODER

    def analyse(self, evidence: xaibench.Evidence) -> Iterator[Output]:
        pairs = find_pairs(evidence.photos, self.similarity)
        duplicates, labelled = Duplicates(evidence, pairs), labelled_photos(evidence, pairs)
        files, properties, telling = independent_photos(labelled), None, []
        if files["label"].nunique() > 1:
            properties = predictive_properties(files, evidence.seed)
            telling = list(property_findings(properties))
        sentences = list(duplicates.sentences())
        if telling:
            classes = listing(sorted({str(finding.label) for finding in telling}))
            sentences.append(f"File size, shape or format alone helps to pick out {classes}.")
        yield xaibench.Text(" ".join(sentences), headline=True, alarm=duplicates.is_alarming)
        yield Terms(_TERMS)
        yield from duplicates.exhibits()
        if properties is None:
            yield xaibench.Text(
                "File properties and borders were not tested: that needs two classes with "
                f"{LEAST_PHOTOS} different photos each."
            )
        else:
            yield property_table(properties, in_report=bool(telling))
            yield from telling
            yield from blind_tests(evidence.photos, files, evidence.seed)
        yield from duplicates.findings()
        yield from duplicates.gaps()
        yield from _untested_classes(evidence.photos, files)
        yield from self._check_labels(evidence, labelled)

    def _check_labels(
        self, evidence: xaibench.Evidence, labelled: pd.DataFrame
    ) -> Iterator[Output]:
        if not self.label_photos:
            yield Gap("suspect-label", "`label_photos` is 0", "Raise it")
            return
        wanted = self._wanted_encoder()
        encoder, model = wanted.available(), None
        if isinstance(encoder, OwnFeatures):
            # Only then, as the audit would otherwise run again for every new model.
            model = next(iter(evidence.models.values()), None)
        try:
            yield from label_check(
                evidence.photos, labelled, encoder, model, self.label_photos, evidence.seed
            )
        except xaibench.NotApplicable as error:
            yield xaibench.Text(f"Labels were not checked: {error}.")
            yield Gap("suspect-label", str(error), "Choose another `encoder`")
        if encoder.name != wanted.name:
            yield xaibench.Text(
                f"The weights of `{wanted.name}` couldn't be had, so `{encoder.name}` stands in "
                "for it, which finds fewer wrong labels. Run again when online."
            )


def _untested_classes(photos: Photos, files: pd.DataFrame) -> Iterator[Gap]:
    reason = f"it takes two classes, and {LEAST_PHOTOS} different photos of each"
    for kind in ("file-property", "dataset-bias"):
        if files["label"].nunique() < 2:
            yield Gap(kind, reason, "Add photos")
        elif too_small := sorted(classes_of(photos) - set(files["label"])):
            yield Gap(kind, reason, "Add photos", classes=too_small)
