"""The two ways a recipe can step: Muon for speed, SGD as in the Domain Watermark paper."""

import torch
from torch import Tensor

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


class Stepper:
    """A recipe's optimisers and their schedule."""

    def __init__(self, model: Classifier, recipe: Recipe, steps_an_epoch: int) -> None:
        self._model, self._recipe, self._steps_an_epoch = model, recipe, steps_an_epoch
        rate = recipe.learning_rate
        self._optimizers: list[torch.optim.Optimizer]
        if recipe.optimizer == "sgd":
            sgd = torch.optim.SGD(model.parameters(), rate, momentum=0.9, nesterov=True, weight_decay=4e-4)
            self._optimizers = [sgd]
        else:
            filters = [weight for weight in model.body.parameters() if weight.ndim == 4]
            norms = [weight for weight in model.body.parameters() if weight.ndim != 4]
            groups = [{"params": norms, "lr": rate / 10}, {"params": list(model.head.parameters()), "lr": rate / 40}]
            adam = torch.optim.Adam(groups, betas=(0.8, 0.95), fused=True)
            self._optimizers = [_FilterMuon(filters, rate), adam]
        self._peaks = [(group, group["lr"]) for optimizer in self._optimizers for group in optimizer.param_groups]

    def step(self, step: int) -> None:
        """Apply the present gradients at the rates of that step, and clear them."""
        recipe, epoch = self._recipe, self._steps_an_epoch
        if recipe.optimizer == "sgd":
            share = 0.1 ** sum(step >= drop * epoch for drop in recipe.drops)
        else:
            share = 1 - step / (recipe.epochs * epoch)
        for group, peak in self._peaks:
            group["lr"] = peak * share
        for optimizer in self._optimizers:
            optimizer.step()
        self._model.zero_grad()
