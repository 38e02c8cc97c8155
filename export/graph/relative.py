"""DeBERTa's relative-position terms, as a bias on the attention scores.

For query i and key j at distance bucket r, the bias is  query[i]·position_key[r] + key[j]·position_query[r].
Both position tables are projected here, once, and a batch multiplies only the rows that it can reach.
"""

from dataclasses import dataclass

import numpy as np

from export.graph.architectures import Architecture, Relative
from export.graph.builder import Builder
from export.graph.weights import Weights

ALIGNMENT = 8


@dataclass(frozen=True)
class Lookup:
    """For each attention score, where its two terms lie in the flattened [heads, tokens, rows] products."""

    of_query: str
    of_key: str
    shape: str  # [batch, heads, queries, length]


class RelativeBias:
    def __init__(
        self, graph: Builder, model: Architecture, relative: Relative, weights: Weights, positions: str
    ) -> None:
        self._graph, self._model, self._relative, self._weights = graph, model, relative, weights
        self._positions = positions
        self._embeddings = weights["encoder.rel_embeddings.weight"]
        if relative.normalized:
            gain, shift = weights.affine("encoder.LayerNorm")
            centred = self._embeddings - self._embeddings.mean(1, keepdims=True)
            self._embeddings = centred / np.sqrt(centred.var(1, keepdims=True) + model.epsilon) * gain + shift

        op = graph.op
        self._zero = model.max_positions - 1
        self._row_of = graph.constant(table_rows(np.arange(-self._zero, self._zero + 1), relative))
        if graph.dtype == np.float16:
            # For a GPU: it would have to be waited for to read the positions, and it wants sizes in multiples of 8.
            steps = np.arange(ALIGNMENT, model.max_positions + ALIGNMENT, ALIGNMENT)
            reaches, step = np.minimum(steps, model.max_positions) - 1, ALIGNMENT
            which = op("Min", op("Div", op("Sub", graph.size(positions, 1), 1), step), len(reaches) - 1)
        else:
            reaches, step, which = np.arange(model.max_positions), 1, op("ReduceMax", op("Reshape", positions, [-1]))
        self._first = op("Gather", table_rows(-reaches, relative) // step * step, which)
        ends = (table_rows(reaches, relative) // step + 1) * step
        self._end = op("Gather", np.minimum(ends, len(self._embeddings)), which)

    def lookup(self, query_positions: str) -> Lookup:
        """The same for every layer. `query_positions` is [batch, queries]."""
        graph, op = self._graph, self._graph.op
        distance = op("Sub", op("Unsqueeze", query_positions, [1, 3]), op("Unsqueeze", self._positions, [1, 2]))
        row = op("Sub", op("Gather", self._row_of, op("Add", distance, self._zero)), self._first)
        row = graph.cast(row, np.int32)

        def places(positions: str, other_axis: int) -> str:
            count = op("Mul", op("Size", positions), self._model.heads)
            shape = op("Concat", [self._model.heads], op("Shape", positions), axis=0)
            token = op("Transpose", op("Reshape", op("Range", 0, count, 1), shape), perm=[1, 0, 2])
            start = graph.cast(op("Mul", token, op("Sub", self._end, self._first)), np.int32)
            return op("Add", op("Unsqueeze", start, [other_axis]), row)

        of_query, of_key = places(query_positions, 3), places(self._positions, 2)
        return Lookup(op("Reshape", of_query, [-1]), op("Reshape", of_key, [-1]), op("Shape", of_query))

    def bias(self, layer: str, query: str, key: str, scale: float, lookup: Lookup) -> str:
        """`query`, already scaled, and `key` are [tokens, width]."""
        op, names = self._graph.op, self._model.names
        shared = self._relative.shares_projections
        position_keys = self._project(f"{layer}.{names.key if shared else 'attention.self.pos_key_proj'}")
        position_queries = self._project(f"{layer}.{names.query if shared else 'attention.self.pos_query_proj'}")
        terms = (
            self._term(query, position_keys, lookup.of_query),
            self._term(key, position_queries * scale, lookup.of_key),
        )
        return op("Reshape", op("Add", *terms), lookup.shape)

    def _project(self, name: str) -> np.ndarray:
        weight, bias = self._weights.affine(name)
        projected: np.ndarray = self._embeddings @ weight + bias
        return projected

    def _term(self, content: str, table: np.ndarray, places: str) -> str:
        op, heads = self._graph.op, self._model.heads
        by_head = self._graph.floats(table.T.reshape(heads, -1, len(table)))
        reachable = op("Slice", by_head, self._first, self._end, [2])
        content = op("Reshape", content, [0, heads, -1])
        products = op("FusedMatMul", content, reachable, transBatchA=1)
        return op("GatherElements", op("Reshape", products, [-1]), places)


def table_rows(distances: np.ndarray, relative: Relative) -> np.ndarray:
    """The position table's row for each distance: exact when near, in logarithmic buckets when far."""
    span = relative.buckets or relative.max_distance
    if relative.buckets:
        near = relative.buckets // 2
        # float32, as in transformers: a distance on a bucket's edge must fall on the same side.
        size = np.maximum(np.abs(distances), near).astype(np.float32)
        far = np.ceil(np.log(size / near) / np.log(np.float32((relative.max_distance - 1) / near)) * (near - 1)) + near
        distances = np.where(np.abs(distances) <= near, distances, far * np.sign(distances))
    return np.clip(distances + span, 0, 2 * span - 1).astype(np.int64)
