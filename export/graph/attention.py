"""Attention in two forms: one fused operator for a GPU, and small pieces that stay in cache for a CPU.

Both take queries, keys and values as [tokens, width].
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from export.graph.architectures import Architecture
from export.graph.builder import Builder
from export.graph.relative import RelativeBias

MASKED = -30_000.0  # far below any score, and a sum with one still fits fp16
PIECE_SCORES = 100_000  # for all the heads that a CPU works on at once

Attend = Callable[[str, str, str, list[str]], str]
"""(query, key, value, the layer's position tables) -> context"""


class FusedAttention:
    """Its tokens are the whole padded batch."""

    def __init__(self, graph: Builder, model: Architecture, attends: str, positions: str, bias: RelativeBias | None):
        self._graph, self._model, self._attends, self._positions, self._bias = graph, model, attends, positions, bias

    def tokens(self, values: str) -> str:
        """[batch × length, ...] -> [tokens, ...]"""
        return values

    def by_sequence(self, state: str) -> str:
        """[tokens, width] -> [batch, length, width]"""
        return self._graph.op(
            "Reshape", state, self._graph.shape(self._graph.size(self._attends, 0), -1, self._model.width)
        )

    def rows(self, places: str) -> str:
        """Places in the flattened batch, as rows of the tokens."""
        return places

    def of_all(self) -> Attend:
        return self.of_some(self._attends, self._positions)

    def of_some(self, sees: str, positions: str) -> Attend:
        """For queries at `positions`, [batch, queries]. `sees` is [batch, queries, length]."""
        op, heads = self._graph.op, self._model.heads

        def numbered(tokens: str, other_axis: int) -> str:
            shape = op("Concat", [heads], op("Shape", tokens), axis=0)
            numbers = op("Reshape", op("Range", 0, op("Mul", op("Size", tokens), heads), 1), shape)
            return op("Unsqueeze", op("Transpose", numbers, perm=[1, 0, 2]), [other_axis])

        lookup = self._bias and self._bias.lookup(
            op("Unsqueeze", positions, [1, 3]),
            op("Unsqueeze", self._positions, [1, 2]),
            numbered(positions, 3),
            numbered(self._positions, 2),
        )
        mask = op("Unsqueeze", _mask(self._graph, sees), [1])

        def attend(query: str, key: str, value: str, tables: list[str]) -> str:
            added = mask
            if lookup:
                by_head = (op("Reshape", x, [0, heads, -1]) for x in (query, key))
                products = (op("FusedMatMul", *both, transBatchA=1) for both in zip(by_head, tables, strict=True))
                added = op("Add", lookup.bias(*products), mask)
            sequences = map(self.by_sequence, (query, key, value))
            context = op("MultiHeadAttention", *sequences, "", "", added, num_heads=heads, scale=1.0)
            return op("Reshape", context, [-1, self._model.width])

        return attend


class BlockAttention:
    """Its tokens are the real ones alone, and it scores only the blocks that `block_feed` lists."""

    def __init__(self, graph: Builder, model: Architecture, positions: str, bias: RelativeBias | None) -> None:
        self._graph, self._model, self._bias = graph, model, bias
        self._tokens = graph.input("tokens", np.int64, "tokens")
        self._rows = graph.input("rows", np.int64, "batch", "length")
        self._positions = self.tokens(graph.op("Reshape", positions, [-1]))

    def tokens(self, values: str) -> str:
        return self._graph.op("Gather", values, self._tokens)

    def by_sequence(self, state: str) -> str:
        return self._graph.op("Gather", state, self._rows)

    def rows(self, places: str) -> str:
        return self._graph.op("Gather", self._graph.op("Reshape", self._rows, [-1]), places)

    def of_all(self) -> Attend:
        graph = self._graph
        queries = graph.input("query_rows", np.int64, "blocks", "block_queries")
        keys = graph.input("key_rows", np.int64, "blocks", "block_keys")
        sees = graph.input("sees", np.bool_, "blocks", "masked_queries", "block_keys")
        slots = graph.input("slots", np.int64, "tokens")
        return self._of_blocks(queries, graph.op("Gather", self._positions, queries), keys, sees, slots)

    def of_some(self, sees: str, positions: str) -> Attend:
        op = self._graph.op
        slots = op("Range", 0, op("Size", positions), 1)
        return self._of_blocks(op("Reshape", slots, op("Shape", positions)), positions, self._rows, sees, slots)

    def _of_blocks(self, queries: str, positions: str, keys: str, sees: str, slots: str) -> Attend:
        """`queries` and their `positions` are [blocks, q], and `keys` [blocks, k]. `slots` finds each query again."""
        graph, op, heads = self._graph, self._graph.op, self._model.heads
        width, tokens, asked = self._model.width // heads, op("Size", self._tokens), op("Size", queries)
        fitting = [max(size for size in range(1, most + 1) if heads % size == 0) for most in range(1, heads + 1)]
        room = op("Div", PIECE_SCORES, op("Mul", asked, graph.size(keys, 1)))
        piece = op("Gather", fitting, op("Sub", op("Clip", room, 1, heads), 1))  # [1]: how many heads at once
        head = op("Reshape", np.arange(heads), graph.shape(-1, piece, 1, 1))

        def by_head(rows: str) -> str:
            """[pieces, heads, ...]: places in a state that is seen as [tokens × heads, width]."""
            return op("Add", op("Mul", rows, heads), head)

        def numbered(rows: str, count: str, other_axis: int) -> str:
            first = op("Reshape", op("Mul", op("Range", 0, op("Squeeze", piece), 1), count), [-1, 1, 1])
            return op("Unsqueeze", op("Add", first, rows), [other_axis])

        lookup = self._bias and self._bias.lookup(
            op("Unsqueeze", positions, [2]),
            op("Unsqueeze", op("Gather", self._positions, keys), [1]),
            numbered(op("Reshape", op("Range", 0, asked, 1), op("Shape", queries)), asked, 3),
            numbered(keys, tokens, 2),
        )
        places = [by_head(queries), by_head(keys), *([by_head(op("Range", 0, tokens, 1))] if lookup else [])]
        mask, flat, in_pieces = _mask(graph, sees), graph.shape(piece, -1, width), graph.shape(-1, piece, 0, 0)
        back = op("Add", op("Unsqueeze", slots, [1]), op("Mul", np.arange(heads), asked))

        def of_piece(query: str, key: str, value: str, query_at: str, key_at: str, *relative: str) -> str:
            query = op("Gather", query, query_at)
            scores = op("Add", op("FusedMatMul", query, op("Gather", key, key_at), transB=1), mask)
            if lookup:
                every_key, *tables = relative
                contents = (op("Reshape", x, flat) for x in (query, op("Gather", key, every_key)))
                products = (op("MatMul", *both) for both in zip(contents, tables, strict=True))
                scores = op("Add", scores, lookup.bias(*products))
            return op("MatMul", op("Softmax", scores), op("Gather", value, key_at))

        def attend(query: str, key: str, value: str, tables: list[str]) -> str:
            states = (op("Reshape", x, [-1, width]) for x in (query, key, value))
            tables = [op("Reshape", op("Unsqueeze", table, [0]), in_pieces) for table in tables]
            context = op("Reshape", graph.scan(partial(of_piece, *states), *places, *tables), [-1, width])
            return op("Reshape", op("Gather", context, back), [0, -1])

        return attend


def _mask(graph: Builder, sees: str) -> str:
    return graph.op("Where", sees, graph.floats(0), graph.floats(MASKED))
