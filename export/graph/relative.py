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

    graph: Builder
    of_query: str
    of_key: str
    shape: str  # of the scores

    def bias(self, *products: str) -> str:
        """From the queries' and the keys' products with their tables."""
        op = self.graph.op
        terms = zip(products, (self.of_query, self.of_key), strict=True)
        return op(
            "Reshape", op("Add", *(op("GatherElements", op("Reshape", x, [-1]), at) for x, at in terms)), self.shape
        )


class RelativeBias:
    def __init__(
        self, graph: Builder, model: Architecture, relative: Relative, weights: Weights, positions: str
    ) -> None:
        self._graph, self._model, self._relative, self._weights = graph, model, relative, weights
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

    def lookup(self, query_positions: str, key_positions: str, query_numbers: str, key_numbers: str) -> Lookup:
        """The same for every layer. All four broadcast to the scores. A number is a row of the products."""
        graph, op = self._graph, self._graph.op
        distance = op("Sub", op("Add", query_positions, self._zero), key_positions)
        row = op("GatherElements", op("Sub", self._row_of, self._first), op("Reshape", distance, [-1]))
        row, rows = op("Reshape", graph.cast(row, np.int32), op("Shape", distance)), op("Sub", self._end, self._first)
        of_query, of_key = (
            op("Add", graph.cast(op("Mul", x, rows), np.int32), row) for x in (query_numbers, key_numbers)
        )
        return Lookup(graph, op("Reshape", of_query, [-1]), op("Reshape", of_key, [-1]), op("Shape", of_query))

    def tables(self, layer: str, scale: float) -> list[str]:
        """What the queries, which are already scaled, and the keys are multiplied by: each [heads, width, rows]."""
        names, shared = self._model.names, self._relative.shares_projections
        return [
            self._table(f"{layer}.{names.key if shared else 'attention.self.pos_key_proj'}", 1),
            self._table(f"{layer}.{names.query if shared else 'attention.self.pos_query_proj'}", scale),
        ]

    def _table(self, projection: str, scale: float) -> str:
        weight, bias = self._weights.affine(projection)
        table = (self._embeddings @ weight + bias) * scale
        by_head = self._graph.floats(table.T.reshape(self._model.heads, -1, len(table)))
        return self._graph.op("Slice", by_head, self._first, self._end, [2])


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
