"""Muon for the convolution kernels and AdamW for the rest.

Muon makes every direction of a kernel's update equally long. torch's own takes only matrices, one at a time, and always
works in bfloat16.
"""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from appliance.learn.train.model import Model

PEAK_RATE = 4e-3
WARM_UP_STEPS = 30
_MOMENTUM = 0.9
_DECAY = 0.05
_LEAST_ROWS, _MOST_ROWS = 16, 512


def has_bfloat16(device: torch.device) -> bool:
    """Without hardware for it, bfloat16 is several times slower than float32."""
    return torch.cuda.is_bf16_supported(False) if device.type == "cuda" else torch.cpu._is_avx512_bf16_supported()


class _Muon(torch.optim.Optimizer):
    def __init__(self, groups: list[dict]) -> None:
        super().__init__(groups, {"lr": PEAK_RATE})

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            if kernels := [kernel for kernel in group["params"] if kernel.grad is not None]:
                self._update(kernels, group["lr"])

    def _update(self, kernels: list[Tensor], rate: float) -> None:
        for kernel in kernels:
            if not self.state[kernel]:
                self.state[kernel]["average"] = torch.zeros_like(kernel)
        gradients = [kernel.grad for kernel in kernels]
        averages = [self.state[kernel]["average"] for kernel in kernels]
        torch._foreach_lerp_(averages, gradients, 1 - _MOMENTUM)
        torch._foreach_lerp_(gradients, averages, _MOMENTUM)
        # The order of a matrix's columns does not matter, and with the channels last nothing is copied.
        matrices = [gradient.movedim(1, -1).flatten(1) for gradient in gradients]
        updates = whitened(matrices, half=has_bfloat16(kernels[0].device))
        torch._foreach_mul_(updates, [0.2 * rate * max(update.shape) ** 0.5 for update in updates])
        weights = [kernel.movedim(1, -1) for kernel in kernels]
        torch._foreach_mul_(kernels, 1 - rate * _DECAY)
        torch._foreach_sub_(weights, [update.view_as(weight) for update, weight in zip(updates, weights, strict=True)])


def whitened(matrices: Sequence[Tensor], half: bool) -> list[Tensor]:
    """Each matrix with its singular values brought near one, by four Newton-Schulz steps on its smaller Gram matrix.

    With `half` they are taken in bfloat16, where a Gram matrix is precise enough for two, and is then made afresh.
    """
    results = torch._foreach_div(list(matrices), torch._foreach_add(torch._foreach_norm(list(matrices)), 1e-12))
    if not half:
        return _stepped(results, 4)
    return [each.float() for each in _stepped(_stepped([each.bfloat16() for each in results], 2), 2)]


def _stepped(matrices: Sequence[Tensor], steps: int) -> list[Tensor]:
    """Gram matrices of one size take their steps together."""
    by_side = defaultdict(list)
    for index, matrix in enumerate(matrices):
        by_side[min(matrix.shape)].append(index)
    results = {}
    for side, members in by_side.items():
        alike = [matrices[index] for index in members]
        grams = torch.stack([each @ each.T if len(each) == side else each.T @ each for each in alike])
        total = _newton_schulz(grams)
        factor = total
        for _ in range(steps - 1):
            grams = factor @ grams @ factor
            factor = _newton_schulz(grams)
            total = factor @ total
        for index, each, root in zip(members, alike, total, strict=True):
            results[index] = root @ each if len(each) == side else each @ root.T
    return [results[index] for index in range(len(matrices))]


def _newton_schulz(grams: Tensor) -> Tensor:
    factor = torch.baddbmm(grams, grams, grams, beta=-4.775, alpha=2.0315)
    factor.diagonal(dim1=1, dim2=2).add_(3.4445)
    return factor


def _suits_muon(layer: nn.Module) -> bool:
    """Output layers have few rows and no use for it, and the widest layers would cost more than they gain."""
    if isinstance(layer, nn.Conv2d) and layer.groups > 1:
        return False
    return isinstance(layer, nn.Conv2d | nn.Linear) and _LEAST_ROWS <= len(layer.weight) <= _MOST_ROWS


class Optimiser:
    """A pretrained backbone learns at `pretrained_share` of the rate."""

    def __init__(self, network: Model, pretrained_share: float = 1.0) -> None:
        kernels = {layer.weight for layer in network.modules() if _suits_muon(layer)}
        gentle = set(network.stages.parameters()) if network.stages.pretrained else set()

        def groups(muon: bool) -> list[dict]:
            chosen = [weight for weight in network.parameters() if (weight in kernels) == muon]
            return [
                {"params": [weight for weight in chosen if weight not in gentle], "share": 1.0},
                {"params": [weight for weight in chosen if weight in gentle], "share": pretrained_share},
            ]

        self._parts = (_Muon(groups(True)), torch.optim.AdamW(groups(False), weight_decay=0, fused=True))

    def step(self, number: int, progress: float) -> None:
        """Apply and clear the gradients. The rate warms up by steps, and falls to zero as `progress` reaches one."""
        rate = PEAK_RATE * min((number + 1) / WARM_UP_STEPS, 1, 1.25 * (1 - progress))
        for part in self._parts:
            for group in part.param_groups:
                group["lr"] = rate * group["share"]
            part.step()
            part.zero_grad()

    def state_dict(self) -> list[dict]:
        return [part.state_dict() for part in self._parts]

    def load_state_dict(self, states: list[dict]) -> None:
        for part, state in zip(self._parts, states, strict=True):
            part.load_state_dict(state)
