"""The gradient descent that both trainers use."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

import xaibench
from xaibench.contracts import TrainingData

Inputs = Callable[[list[str]], Tensor]


class Descent(xaibench.Trainer):
    """AdamW on the task's loss, keeping the epoch with the lowest validation loss."""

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
        last = None if data.model.task.has_probabilities else _last_linear(module, inputs, data)
        if last is None:
            return self._descend(module, inputs, data, epochs or self.epochs, step)
        # Standardised values train well at one learning rate, whatever their unit.
        values = torch.tensor([data.labels[name] for name in data.training])
        centre, spread = values.mean(0), values.std(0, correction=0)
        spread = spread.where(spread > 0, 1)
        labels = {n: ((torch.tensor(v) - centre) / spread).tolist() for n, v in data.labels.items()}
        data = replace(data, labels=labels)
        facts = self._descend(module, inputs, data, epochs or self.epochs, step)
        last.weight.data *= spread.to(last.weight)[:, None]
        last.bias.data = last.bias.data * spread.to(last.bias) + centre.to(last.bias)
        return facts

    def _descend(
        self, module: nn.Module, inputs: Inputs, data: TrainingData, epochs: int, step: str
    ) -> dict[str, Any]:
        names = data.training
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
            data.progress(step, epoch - 1, epochs)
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
        data.progress(step, epoch, epoch)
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
        facts = {"validation_loss": float(self._loss(logits, names, data))}
        labels = torch.tensor([data.labels[name] for name in names])
        if not labels.is_floating_point():
            facts["validation_accuracy"] = float((logits.argmax(1).cpu() == labels).double().mean())
        return facts

    def _loss(self, logits: Tensor, names: list[str], data: TrainingData) -> Tensor:
        labels = torch.tensor([data.labels[name] for name in names], device=logits.device)
        balance = torch.tensor(list(data.labels.values())) if self.balance else None
        return data.model.task.loss(logits, labels, balance)


@torch.no_grad()
def _last_linear(module: nn.Module, inputs: Inputs, data: TrainingData) -> nn.Linear | None:
    """The linear layer that gives the outputs, into which a change of unit can be folded."""
    layers = [layer for layer in module.modules() if isinstance(layer, nn.Linear)]
    if not layers or layers[-1].bias is None:
        return None
    given: list[Tensor] = []
    with layers[-1].register_forward_hook(lambda _, __, output: given.append(output.clone())):
        outputs = module.eval()(inputs(data.training[:2]))
    return layers[-1] if len(given) == 1 and given[0].equal(outputs) else None
