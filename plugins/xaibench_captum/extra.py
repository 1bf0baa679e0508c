"""What lets these explainers be listed and described without Captum, but not used."""

from typing import Any

import xaibench


class CaptumExplainer(xaibench.Explainer):
    def model_post_init(self, context: Any) -> None:
        xaibench.need_extra("captum", "captum")
