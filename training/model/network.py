"""The forward pass in torch, on the arrays that `engine.layout` makes and on transformers' own parameters.

transformers' DeBERTa takes no positions, multiplies every row of its position tables, and computes the whole last
layer. This does what our ONNX graph does instead. Other architectures run their own forward pass, on pairs.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from export.graph.architectures import Architecture, describe
from export.graph.attention import MASKED
from export.graph.relative import table_rows
from export.session import Feed

ACTIVATIONS: dict[str, Any] = {"gelu": functional.gelu, "relu": functional.relu, "tanh": torch.tanh}


@dataclass(frozen=True)
class Mix:
    """After this many layers, each sequence's states become `weight` its own and the rest its partner's."""

    layers: int
    partners: np.ndarray  # [batch]
    weight: float


@dataclass(frozen=True)
class _Attention:
    """What the tokens that a layer computes may see."""

    mask: Tensor  # [batch, 1, queries, length], added to the scores
    rows: Tensor | None  # the same shape: DeBERTa's row of `table` for each score
    table: Tensor | None  # [rows, width]


class Network(torch.nn.Module):
    def __init__(self, model: Any, token_types: bool) -> None:
        super().__init__()
        self.model, self._token_types = model, token_types
        known = describe(model.config.to_dict())
        self.architecture: Architecture | None = None if known is None or known.convolution else known
        self._dropout = getattr(model.config, "hidden_dropout_prob", getattr(model.config, "dropout", 0.1))
        prefix = f"{model.base_model_prefix}."
        self._parts = {name.removeprefix(prefix): module for name, module in model.named_modules()}

    def forward(self, feed: Feed, mix: Mix | None = None) -> Tensor:
        """[batch × queries, classes], in float32."""
        if (model := self.architecture) is None:
            names = ["input_ids", "attention_mask", *["token_type_ids"] * self._token_types]
            return self.model(**{name: self.tensor(feed[name]).long() for name in names}).logits.float()
        positions, attends, readout = (self.tensor(feed[name]) for name in ("position_ids", "attends", "readout"))
        sequence, reach = torch.arange(len(readout), device=readout.device)[:, None], int(feed["position_ids"].max())
        state = self._embed(model, feed, positions)
        attention = self._attention(model, attends, positions, positions, reach, state)
        for index in range(model.layers):
            asking = state
            if index == model.layers - 1:  # nothing reads the other tokens' final states
                asking, asked = state[sequence, readout], positions[sequence, readout]
                attention = self._attention(model, attends[sequence, readout], asked, positions, reach, state)
            state = self._layer(model, f"{model.names.layer}.{index}", asking, state, attention)
            if mix and mix.layers == index + 1:
                partners = self.tensor(mix.partners)
                state = mix.weight * state + (1 - mix.weight) * state[partners]
                attends, positions = attends | attends[partners], torch.maximum(positions, positions[partners])
                attention = self._attention(model, attends, positions, positions, reach, state)
        pooled = _activate(self._parts[model.names.pooler](state.flatten(0, 1)), model.pooler_activation)
        return self._parts[model.names.classifier](self._drop(pooled)).float()

    def tensor(self, values: np.ndarray) -> Tensor:
        """On the model's device. Floats become float32, which every device has."""
        dtype = torch.float32 if values.dtype.kind == "f" else None
        return torch.tensor(values, dtype=dtype, device=self.model.device)

    def _embed(self, model: Architecture, feed: Feed, positions: Tensor) -> Tensor:
        state = self._parts["embeddings.word_embeddings"](self.tensor(feed["input_ids"]))
        if model.absolute_positions:
            state = state + self._parts["embeddings.position_embeddings"](positions + model.position_offset)
        if types := self._parts.get("embeddings.token_type_embeddings"):
            state = state + types(self.tensor(feed["token_type_ids"] * (types.num_embeddings > 1)))
        return self._drop(self._parts["embeddings.LayerNorm"](state))

    def _attention(
        self, model: Architecture, attends: Tensor, asked: Tensor, positions: Tensor, reach: int, like: Tensor
    ) -> _Attention:
        mask = torch.where(attends[:, None], 0.0, MASKED).to(like.dtype)
        if not model.relative:
            return _Attention(mask, None, None)
        row_of = table_rows(np.arange(-reach, reach + 1), model.relative)
        table = self._parts["encoder.rel_embeddings"].weight[row_of[0] : row_of[-1] + 1]
        table = self._parts["encoder.LayerNorm"](table) if model.relative.normalized else table
        rows = self.tensor(row_of - row_of[0])[asked[:, None, :, None] - positions[:, None, None, :] + reach]
        return _Attention(mask, rows, table)

    def _layer(self, model: Architecture, layer: str, asking: Tensor, state: Tensor, attention: _Attention) -> Tensor:
        def apply(name: str, x: Tensor) -> Tensor:
            return self._parts[f"{layer}.{name}"](x)

        def by_head(x: Tensor) -> Tensor:
            return x.unflatten(-1, (model.heads, -1)).transpose(-2, -3)

        # Scaling after the product would overflow fp16.
        names, scale = model.names, ((3 if model.relative else 1) * model.width / model.heads) ** -0.5
        query = by_head(apply(names.query, asking) * scale)
        key, value = by_head(apply(names.key, state)), by_head(apply(names.value, state))
        bias = attention.mask.to(query.dtype)
        if model.relative and attention.rows is not None:
            shared, rows = model.relative.shares_projections, attention.rows.expand(-1, model.heads, -1, -1)
            position_keys = by_head(apply(names.key if shared else "attention.self.pos_key_proj", attention.table))
            position_queries = apply(names.query if shared else "attention.self.pos_query_proj", attention.table)
            # Not `@`, which would copy the tables for every sequence.
            of_query = torch.einsum("bhid,hrd->bhir", query, position_keys).gather(3, rows)
            of_key = torch.einsum("bhjd,hrd->bhjr", key, by_head(position_queries * scale)).gather(3, rows.mT)
            bias = of_query + of_key.mT + bias
        if self.training and query.is_cpu:  # there the fused operator has no gradient for a bias, and falls to fp32
            context = (query @ key.mT + bias).softmax(3) @ value
        else:
            context = functional.scaled_dot_product_attention(query, key, value, bias, scale=1.0)
        update = apply(names.attention_out, context.transpose(1, 2).flatten(2))
        state = apply(names.attention_norm, asking + self._drop(update))
        update = apply(names.contract, _activate(apply(names.expand, state), model.activation))
        return apply(names.output_norm, state + self._drop(update))

    def _drop(self, x: Tensor) -> Tensor:
        if not (self.training and x.is_cpu):
            return functional.dropout(x, self._dropout, self.training)
        # On a CPU torch's own spends a whole random number on each value, and takes a tenth of a step.
        draws = torch.empty(x.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
        return x * (draws[: x.numel()].view_as(x) >= 2**16 * self._dropout - 2**15) / (1 - self._dropout)


def last_layer(model: Any) -> Any:
    return [module for module in model.modules() if isinstance(module, torch.nn.Linear)][-1]


def _activate(x: Tensor, name: str) -> Tensor:
    return ACTIVATIONS[name](x) if name in ACTIVATIONS else functional.gelu(x, approximate="tanh")
