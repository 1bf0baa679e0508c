"""The gradient descent that both trainers use."""

import copy
import math
from collections.abc import Callable
from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

import xaibench
from xaibench.contracts import TrainingData

Inputs = Callable[[list[str]], Tensor]


class Descent(xaibench.Trainer):
    """AdamW on cross-entropy, keeping the epoch with the lowest validation loss."""

    epochs: PositiveInt
    """The most passes over the training photos."""
    patience: PositiveInt
    """Stop after this many epochs without a lower validation loss."""
    learning_rate: PositiveFloat = 1e-3
    """AdamW's, at its peak."""
    weight_decay: NonNegativeFloat = 0.01
    """AdamW's."""
    batch: PositiveInt = 32
    """Photos per step."""
    balance: bool = False
    """Weigh each class equally, however many photos it has."""

    def rate_factor(self, progress: float) -> float:
        """The learning rate's schedule, as `progress` goes from 0 to 1."""
        return 1.0

    def descend(
        self,
        module: nn.Module,
        inputs: Inputs,
        data: TrainingData,
        epochs: int | None = None,
        step: str = "training",
    ) -> dict[str, Any]:
        """Train in place. Without validation photos, the last epoch is kept."""
        epochs, names = epochs or self.epochs, data.training
        optimiser = torch.optim.AdamW(
            module.requires_grad_().parameters(), self.learning_rate, weight_decay=self.weight_decay
        )
        # Batches of nearly equal size, as batch norm can't train on a last batch of one.
        batches = max(1, min(math.ceil(len(names) / self.batch), len(names) // 2))
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimiser, lambda steps: self.rate_factor((steps + 0.5) / (epochs * batches))
        )
        best: dict[str, Any] = {"epochs": epochs}
        best_state = None
        for epoch in range(1, epochs + 1):
            data.report(step, epoch - 1, epochs)
            module.train()
            for rows in torch.randperm(len(names)).tensor_split(batches):
                chosen = [names[row] for row in rows.tolist()]
                loss = self._loss(module(inputs(chosen)), chosen, data)
                if not loss.isfinite():
                    raise FloatingPointError("training diverged; lower `learning_rate`")
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
                schedule.step()
            if data.validation:
                facts = self._validate(module.eval(), inputs, data)
                if facts["validation_loss"] < best.get("validation_loss", math.inf):
                    best = {"epochs": epoch, **facts}
                    best_state = copy.deepcopy(module.state_dict())
                elif epoch - best["epochs"] >= self.patience:
                    break
        data.report(step, epoch, epoch)
        if best_state is not None:
            module.load_state_dict(best_state)
        module.eval()
        return best

    def _validate(self, module: nn.Module, inputs: Inputs, data: TrainingData) -> dict[str, float]:
        names = data.validation
        with torch.no_grad():
            starts = range(0, len(names), self.batch)
            logits = torch.cat(
                [module(inputs(names[start : start + self.batch])) for start in starts]
            )
        right = logits.argmax(1).cpu() == torch.tensor([data.labels[name] for name in names])
        return {
            "validation_loss": float(self._loss(logits, names, data)),
            "validation_accuracy": float(right.double().mean()),
        }

    def _loss(self, logits: Tensor, names: list[str], data: TrainingData) -> Tensor:
        if logits.shape[1] == 1:
            logits = torch.cat([torch.zeros_like(logits), logits], dim=1)
        weight = None
        if self.balance:
            sizes = torch.tensor(list(data.labels.values())).bincount(minlength=logits.shape[1])
            weight = (1 / sizes.clamp(min=1)).to(logits)
        labels = torch.tensor([data.labels[name] for name in names], device=logits.device)
        return nn.functional.cross_entropy(logits, labels, weight)
