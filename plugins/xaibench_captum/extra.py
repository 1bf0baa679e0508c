"""What lets these explainers be listed and described without Captum, but not used."""

from typing import Any

import xaibench
from xaibench.errors import need_extra


class CaptumExplainer(xaibench.Explainer):
    """An explainer that needs the extra `captum`, and says so early."""

    def model_post_init(self, context: Any) -> None:
        need_extra("captum", "captum")
