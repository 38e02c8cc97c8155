"""The encoder's graph, for both layouts.

Inputs:  input_ids, position_ids, token_type_ids [batch, length];
         attends [batch, length, length], true where a token (row) sees another (column);
         readout [batch, queries], the tokens whose logits are wanted.
         In fp32 also those of `block_feed`, which follow from these.
Output:  logits [batch × queries, classes], or for an embedding model the mean state [batch, width].
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from export.graph.architectures import Architecture
from export.graph.attention import Attend, BlockAttention, FusedAttention
from export.graph.builder import Builder
from export.graph.relative import RelativeBias
from export.graph.weights import Weights

TYPES = "embeddings.token_type_embeddings.weight"


def write_graph(
    path: Path,
    model: Architecture,
    weights: Weights,
    *,
    embeds: bool = False,
    dtype: type[np.floating] = np.float32,
) -> None:
    """Write the graph to `path`, and its weights beside it."""
    with path.with_name(f"{path.name}.data").open("wb") as file:
        graph = Builder(file, dtype)
        encoder = _Encoder(graph, model, weights)
        graph.output("logits", encoder.mean_state() if embeds else encoder.logits())
        graph.save(path)


@dataclass(frozen=True)
class _Queries:
    """The tokens that a layer computes."""

    attend: Attend
    rows: str | None = None  # their rows in the [tokens, width] state; None for all


class _Encoder:
    def __init__(self, graph: Builder, model: Architecture, weights: Weights) -> None:
        self.graph, self.op, self.model, self.weights = graph, graph.op, model, weights
        self.ids = graph.input("input_ids", np.int64, "batch", "length")
        self.positions = graph.input("position_ids", np.int64, "batch", "length")
        self.attends = graph.input("attends", np.bool_, "batch", "length", "length")
        self.relative = RelativeBias(graph, model, model.relative, weights, self.positions) if model.relative else None
        self.for_cpu = graph.dtype == np.float32
        self.attention = (
            BlockAttention(graph, model, self.positions, self.relative)
            if self.for_cpu
            else FusedAttention(graph, model, self.attends, self.positions, self.relative)
        )
        # Then the first layer projects each distinct token once. A GPU has no kernel to find them.
        self.embeds_by_id_alone = self.for_cpu and not model.absolute_positions and TYPES not in weights
        self.everyone = _Queries(self.attention.of_all())

    def logits(self) -> str:
        graph, op, names = self.graph, self.op, self.model.names
        readout, length = graph.input("readout", np.int64, "batch", "queries"), graph.size(self.ids, 1)
        starts = op("Range", 0, op("Size", self.ids), op("Squeeze", length))
        places = op("Add", op("Unsqueeze", starts, [1]), readout)
        sees = op("Gather", op("Reshape", self.attends, graph.shape(-1, length)), places)
        attend = self.attention.of_some(sees, op("GatherElements", self.positions, readout, axis=1))
        # Nothing reads the other tokens' final states, so the last layer skips them.
        state = self.encode(_Queries(attend, self.attention.rows(op("Reshape", places, [-1]))))
        pooled = self.activate(self.linear(state, names.pooler), self.model.pooler_activation)
        return self.linear(pooled, names.classifier)

    def mean_state(self) -> str:
        op, real = self.op, self.real_tokens()
        state = op("Mul", self.attention.by_sequence(self.encode(self.everyone)), real)
        return op("Div", op("ReduceSum", state, [1], keepdims=0), op("ReduceSum", real, [1], keepdims=0))

    def encode(self, last: _Queries) -> str:
        state = embedded = self.embed()
        for index in range(self.model.layers):
            queries = last if index == self.model.layers - 1 else self.everyone
            layer = f"{self.model.names.layer}.{index}"
            state = self.feed_forward(layer, self.attend(layer, state, queries, index == 0))
            if index == 0 and self.model.convolution:
                convolved = self.select(self.convolve(embedded, *self.model.convolution), queries)
                state = self.norm(self.op("Add", state, convolved), "encoder.conv.LayerNorm")
        return state

    def embed(self) -> str:
        graph, op, weights = self.graph, self.op, self.weights
        words = weights.stored("embeddings.word_embeddings.weight")
        # A table stored in fp16 stays so: it is half of the file, and widening a row is exact.
        words = words if words.dtype == np.float16 else words.astype(graph.dtype, copy=False)
        state = graph.cast(op("Gather", words, self.by_token(self.ids)), graph.dtype)
        if self.model.absolute_positions:
            table = weights["embeddings.position_embeddings.weight"][self.model.position_offset :]
            state = op("Add", state, op("Gather", graph.floats(table), self.by_token(self.positions)))
        if TYPES in weights:
            table = weights[TYPES]
            types = self.by_token(graph.input("token_type_ids", np.int64, "batch", "length")) if len(table) > 1 else 0
            state = op("Add", state, op("Gather", graph.floats(table), types))
        return self.norm(state, "embeddings.LayerNorm")

    def attend(self, layer: str, state: str, queries: _Queries, first: bool) -> str:
        op, names, model = self.op, self.model.names, self.model
        asking = self.select(state, queries)
        # Folded into the queries: scaling after the product would overflow fp16.
        scale = ((3 if self.relative else 1) * model.width / model.heads) ** -0.5
        scales = {f"{layer}.{names.query}": scale, f"{layer}.{names.key}": 1, f"{layer}.{names.value}": 1}
        if first and self.embeds_by_id_alone and not queries.rows:
            places, which = self.graph.distinct(self.by_token(self.ids))
            distinct = op("Gather", state, places)
            query, key, value = (op("Gather", self.linear(distinct, *item), which) for item in scales.items())
        else:
            query, key, value = (
                self.linear(x, *item) for x, item in zip((asking, state, state), scales.items(), strict=True)
            )
        context = queries.attend(query, key, value, self.relative.tables(layer, scale) if self.relative else [])
        return self.add_and_norm(asking, context, f"{layer}.{names.attention_out}", f"{layer}.{names.attention_norm}")

    def feed_forward(self, layer: str, state: str) -> str:
        names = self.model.names
        if self.model.activation == "gelu":
            wide = self.op("BiasGelu", *self.product(state, f"{layer}.{names.expand}"))
        else:
            wide = self.activate(self.linear(state, f"{layer}.{names.expand}"), self.model.activation)
        return self.add_and_norm(state, wide, f"{layer}.{names.contract}", f"{layer}.{names.output_norm}")

    def convolve(self, embedded: str, activation: str, groups: int) -> str:
        op, floats = self.op, self.graph.floats
        kernel, bias = self.weights["encoder.conv.conv.weight"], self.weights["encoder.conv.conv.bias"]
        signal = op("Transpose", op("Mul", self.attention.by_sequence(embedded), self.real_tokens()), perm=[0, 2, 1])
        signal = op("Conv", signal, floats(kernel), floats(bias), group=groups, pads=[(kernel.shape[2] - 1) // 2] * 2)
        signal = op("Reshape", op("Transpose", signal, perm=[0, 2, 1]), [-1, self.model.width])
        return self.activate(self.attention.tokens(signal), activation)

    def by_token(self, values: str) -> str:
        """[batch, length] -> [tokens]"""
        return self.attention.tokens(self.op("Reshape", values, [-1]))

    def real_tokens(self) -> str:
        """[batch, length, 1], 0 for padding. Outside the shared layout the first token sees all real ones."""
        return self.op("Unsqueeze", self.graph.cast(self.op("Gather", self.attends, 0, axis=1), self.graph.dtype), [2])

    def select(self, state: str, queries: _Queries) -> str:
        return self.op("Gather", state, queries.rows) if queries.rows else state

    def product(self, x: str, name: str, scale: float = 1) -> tuple[str, str]:
        """x @ weight, and the bias that the next operator adds."""
        weight, bias = (self.graph.floats(part * scale) for part in self.weights.affine(name))
        return self.op("MatMul", x, weight), bias

    def linear(self, x: str, name: str, scale: float = 1) -> str:
        return self.op("Add", *self.product(x, name, scale))

    def activate(self, x: str, activation: str) -> str:
        if activation.startswith("gelu"):
            return self.op("Gelu", x, approximate="none" if activation == "gelu" else "tanh")
        return self.op(activation.title(), x)

    def norm(self, x: str, name: str) -> str:
        return self.op(
            "LayerNormalization", x, *map(self.graph.floats, self.weights.affine(name)), epsilon=self.model.epsilon
        )

    def add_and_norm(self, state: str, x: str, linear: str, norm: str) -> str:
        if self.for_cpu:  # on a CPU the fused operator is four times slower than its parts
            return self.norm(self.op("Add", self.linear(x, linear), state), norm)
        update, bias = self.product(x, linear)
        gain, shift = map(self.graph.floats, self.weights.affine(norm))
        return self.op("SkipLayerNormalization", update, state, gain, shift, bias, epsilon=self.model.epsilon)
