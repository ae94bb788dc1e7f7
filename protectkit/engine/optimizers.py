"""The two ways a recipe can step: Muon for speed, SGD as in the Domain Watermark paper."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR

from protectkit.engine.device import fast_precision
from protectkit.engine.networks import Classifier
from protectkit.interfaces.recipe import Recipe


def _orthogonalised(matrix: Tensor) -> Tensor:
    """Three Newton-Schulz steps with the coefficients of Jordan et al., "Muon", 2024."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    result = matrix / (matrix.norm() + 1e-7)
    with fast_precision(matrix.device):
        for _ in range(3):
            gram = result @ result.T
            result = torch.addmm(result, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), result, beta=3.4445)
    return result


class _FilterMuon(torch.optim.Optimizer):
    """Muon for convolutions that BatchNorm follows. torch's own takes matrices only and always runs in bf16."""

    def __init__(self, filters: list[torch.nn.Parameter], learning_rate: float) -> None:
        super().__init__(filters, {"lr": learning_rate, "momentum": 0.6})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                rows, gradient = (tensor.permute(0, 2, 3, 1) for tensor in (weight, weight.grad))
                if not self.state[weight]:
                    self.state[weight]["velocity"] = torch.zeros_like(gradient)
                velocity = self.state[weight]["velocity"].mul_(group["momentum"]).add_(gradient)
                update = _orthogonalised(gradient.add(velocity, alpha=group["momentum"]).flatten(1))
                # BatchNorm makes the scale free; fixing it replaces weight decay.
                rows.mul_(len(rows) ** 0.5 / rows.norm()).sub_(update.reshape(rows.shape), alpha=group["lr"])


def build_stepper(model: Classifier, recipe: Recipe, steps_an_epoch: int) -> Callable[[], None]:
    """Return the function that applies the present gradients, clears them and advances the schedule."""
    rate, steps = recipe.learning_rate, recipe.epochs * steps_an_epoch
    if recipe.optimizer == "sgd":
        sgd = torch.optim.SGD(model.parameters(), rate, momentum=0.9, nesterov=True, weight_decay=4e-4)
        schedules = [LambdaLR(sgd, lambda step: 0.1 ** sum(step >= drop * steps_an_epoch for drop in recipe.drops))]
    else:
        filters = [weight for weight in model.body.parameters() if weight.ndim == 4]
        norms = [weight for weight in model.body.parameters() if weight.ndim != 4]
        groups = [{"params": norms, "lr": rate / 10}, {"params": list(model.head.parameters()), "lr": rate / 40}]
        optimizers = _FilterMuon(filters, rate), torch.optim.Adam(groups, betas=(0.8, 0.95), fused=True)
        schedules = [LambdaLR(optimizer, lambda step: 1 - step / steps) for optimizer in optimizers]

    def step() -> None:
        for schedule in schedules:
            schedule.optimizer.step()
            schedule.step()
        model.zero_grad()

    return step
