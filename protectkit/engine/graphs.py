"""CUDA graphs. Our networks are so small that a GPU would otherwise wait for Python between kernels."""

from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

Step = Callable[[Tensor], Tensor]

# Optimisers and libraries allocate on their first calls, which a recording must not repeat.
_EAGER_CALLS = 3


def replayed(step: Step, rng: torch.Generator) -> Step:
    """`step`, recorded once for each shape of its argument and then replayed. Off CUDA, `step` itself.

    It may draw from `rng` and change tensors in place. It must not wait for the device or read changing Python values.
    """
    if rng.device.type != "cuda":
        return step
    calls: Counter[torch.Size] = Counter()
    recorded: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Tensor, Tensor]] = {}
    main, side = torch.cuda.current_stream(rng.device), torch.cuda.Stream(rng.device)

    def run(argument: Tensor) -> Tensor:
        calls[argument.shape] += 1
        if calls[argument.shape] <= _EAGER_CALLS:
            side.wait_stream(main)
            with torch.cuda.stream(side):
                result = step(argument)
            main.wait_stream(side)
            return result.clone()
        with torch.cuda.device(rng.device):
            if argument.shape not in recorded:
                graph, given = torch.cuda.CUDAGraph(), argument.clone()
                graph.register_generator_state(rng)
                with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
                    recorded[argument.shape] = graph, given, step(given)
            graph, given, result = recorded[argument.shape]
            given.copy_(argument)
            graph.replay()
            return result.clone()

    return run
