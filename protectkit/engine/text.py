"""CLIP's text encoder, for fixed prompts and for learned context vectors."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from protectkit.engine.device import device_of, fast_precision
from protectkit.interfaces.errors import InputError

_PACKED_PROMPTS = 128


@cache
def _wordnet() -> dict[str, str]:
    from timm.data.imagenet_info import ImageNetInfo

    return dict(ImageNetInfo("imagenet-22k").label_descriptions(as_dict=True))  # type: ignore[arg-type]


def _spoken(name: str) -> str:
    """ImageNet's folders are named by WordNet ids, which mean nothing to CLIP."""
    if re.fullmatch(r"n\d{8}", name):
        return _wordnet().get(name, name).split(",")[0]
    return name.replace("_", " ")


class TextEncoder:
    """Every embedding that it returns has length 1. The text weights never change."""

    def __init__(self, model: Any, tokenize: Callable[[list[str]], Tensor]) -> None:
        self.model, self.tokenize = model, tokenize
        self.scale = float(model.logit_scale.detach().exp())
        """What CLIP multiplies cosines by."""
        self._causal = getattr(model, "text_pool_type", None) == "argmax" and model.attn_mask is not None
        self._embedded: dict[str, Tensor] = {}

    def __deepcopy__(self, _: Any) -> Self:
        return self

    @property
    def context_width(self) -> int:
        if not self._causal:
            raise InputError("Learning a prompt needs a causal text encoder like OpenAI CLIP's, which this one is not.")
        return int(self.model.token_embedding.embedding_dim)

    @torch.no_grad()
    def embed(self, prompts: Sequence[str]) -> Tensor:
        """Each prompt is computed once, in float32."""
        if new := [prompt for prompt in dict.fromkeys(prompts) if prompt not in self._embedded]:
            tokens = self.tokenize(new).to(device_of(self.model))
            encode = self._packed if self._causal else self.model.encode_text
            embeddings = torch.cat([encode(part) for part in tokens.split(_PACKED_PROMPTS)])
            self._embedded |= zip(new, F.normalize(embeddings), strict=True)
        return torch.stack([self._embedded[prompt] for prompt in prompts])

    def classifier(self, names: Sequence[str], templates: Sequence[str] = ("a photo of a {}.",)) -> Tensor:
        """One row a class: the mean embedding of its name in the templates."""
        return F.normalize(torch.stack([self.embed([t.format(_spoken(n)) for n in names]) for t in templates]).sum(0))

    def attribute_classifier(self, names: Sequence[str]) -> Tensor:
        """One row an attribute: the difference of a pair of prompts, with it and without it."""
        present, absent = (self.classifier(names, [f"a photo {word} {{}}."]) for word in ("with", "without"))
        return present - absent

    def classifier_in_context(self, context: Tensor, names: Sequence[str]) -> Tensor:
        """One row a class, for the prompt of the vectors `context` and then its name. Differentiable in `context`."""
        tokens = self.tokenize(["x " * len(context) + f"{_spoken(name)}." for name in names]).to(context.device)
        with fast_precision(context.device):
            embeddings = torch.cat([self._packed(part, context) for part in tokens.split(_PACKED_PROMPTS)])
        return F.normalize(embeddings.float())

    def _packed(self, tokens: Tensor, context: Tensor | None = None) -> Tensor:
        """The model's own encoding, from one sequence that holds the prompts' common start once and no padding.

        Attention is causal, so that start reads the same in every prompt, and nothing after a prompt's end counts.
        """
        model, ends = self.model, tokens.argmax(1)
        places = torch.arange(tokens.shape[1], device=tokens.device)
        common = (tokens == tokens[0]).all(0).cumprod(0).bool() & (places < ends.min())
        kept = (places <= ends[:, None]) & ~common
        kept[0] |= common
        prompt, place = kept.nonzero(as_tuple=True)
        vectors = model.token_embedding(tokens[kept])
        if context is not None:
            vectors = torch.cat([vectors[:1], context, vectors[1 + len(context) :]])
        visible = (place <= place[:, None]) & (common[place] | (prompt == prompt[:, None]))
        mask = torch.where(visible, 0.0, -torch.inf)
        hidden = model.transformer((vectors + model.positional_embedding[place])[None], attn_mask=mask)[0]
        pooled, projection = model.ln_final(hidden[place == ends[prompt]]), model.text_projection
        if isinstance(projection, Tensor):
            return pooled @ projection
        return pooled if projection is None else projection(pooled)
