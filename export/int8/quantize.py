"""fp32 model folder -> int8 model folder.

Each large matrix product gets integer weights, and each token its own activation scale,
so that a row's result does not depend on its batch.
"""

import shutil
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from threadpoolctl import threadpool_limits

from export.folder import GRAPH, GRAPH_WEIGHTS, TOKENIZER, ModelFolder
from export.graph.builder import Builder
from export.identity import checksum
from export.int8.rounding import Moments, round_weight, smoothing_gain
from export.session import Feed, Session

CENTRED_ZERO = 128
GELU_ZERO = 16  # GELU's outputs are hardly ever negative
GELU_LEAST = -0.17
LOUD_NEURONS = 16


def quantize(exact: ModelFolder, target: Path, feeds: Sequence[Feed], threads: int) -> ModelFolder:
    """Fill the empty folder `target`. `feeds` are sample batches; for an older graph, without padding."""
    model = onnx.load(exact.graph, load_external_data=False)
    inputs = dict.fromkeys(node.input[0] for node in model.graph.node if node.op_type == "MatMul")
    moments = _measure(exact, list(inputs), feeds, threads)
    with (target / GRAPH_WEIGHTS).open("wb") as file:
        graph = Builder(file, np.float32, prefix="int8_")
        _Rewriter(graph, model.graph, exact.path, moments).rewrite()
        graph.save(target / GRAPH)
    shutil.copyfile(exact.tokenizer, target / TOKENIZER)
    sample = checksum(np.ascontiguousarray(feed["input_ids"]) for feed in feeds)
    return ModelFolder(target, exact.manifest.derived(exact.manifest.fingerprint, sample, precision="int8"))


def _measure(exact: ModelFolder, inputs: list[str], feeds: Sequence[Feed], threads: int) -> dict[str, Moments]:
    model = onnx.load(exact.graph, load_external_data=False)
    model.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in inputs)

    session, moments = Session(exact, threads, graph=model.SerializeToString()), dict[str, Moments]()

    def add(feed: Feed) -> None:
        # Products that see only some tokens (the distinct ones, or those read out) cost little, and stay exact.
        outputs, tokens = zip(inputs, session.run(feed)[1:], strict=True), feed["attention_mask"].sum()
        found = {name: rows for name, rows in outputs if len(rows) == tokens}
        moments.update({name: Moments(rows.shape[1]) for name, rows in found.items() if name not in moments})
        list(pool.map(Moments.add, [moments[name] for name in found], found.values()))

    # The batches add up in order, so that the result does not depend on the threads. BLAS's own would only spin.
    with ThreadPoolExecutor(threads) as pool, threadpool_limits(1, "blas"):
        for feed in feeds:
            add(feed)
    return moments


class _Rewriter:
    """Copies the graph node by node. In our graphs every MatMul is followed by the node that adds its bias."""

    def __init__(self, graph: Builder, old: onnx.GraphProto, folder: Path, moments: dict[str, Moments]) -> None:
        self.graph, self.old, self.folder, self.moments = graph, old, folder, moments
        self.tensors = {tensor.name: tensor for tensor in old.initializer}
        self.readers = defaultdict(list)
        for node in old.node:
            for name in node.input:
                self.readers[name].append(node)

    def rewrite(self) -> None:
        replaced = set()
        for node in self.old.node:
            if node.name in replaced:
                continue
            if node.op_type != "MatMul" or node.input[0] not in self.moments:
                self.graph.nodes.append(node)
            elif self.next(node).op_type == "BiasGelu":
                replaced |= self.feed_forward(node, self.next(node), self.next(self.next(node)))
            else:
                replaced |= self.projections(
                    [other for other in self.readers[node.input[0]] if other.op_type == "MatMul"]
                )
        for name in list(self.tensors):
            self.graph.constant(self.take(name), name=name)
        self.graph.inputs.extend(self.old.input)
        self.graph.outputs.extend(self.old.output)

    def projections(self, nodes: list[onnx.NodeProto]) -> set[str]:
        products = self.smoothed(nodes[0].input[0], [self.take(node.input[1]) for node in nodes])
        for node, (product, shift) in zip(nodes, products, strict=True):
            self.stand_in(node, product, shift)
        return {node.name for node in nodes}

    def feed_forward(self, expand: onnx.NodeProto, gelu: onnx.NodeProto, contract: onnx.NodeProto) -> set[str]:
        """A few neurons fire a hundred times harder than the others and would set every scale. They stay in fp32."""
        op, x = self.graph.op, expand.input[0]
        up, bias, down = (self.take(node.input[1]) for node in (expand, gelu, contract))
        moments = self.moments.pop(contract.input[0])
        loud = np.argsort(-moments.variance * np.square(down).sum(1))[: min(LOUD_NEURONS, len(bias) // 8)]
        exact = op("MatMul", op("BiasGelu", op("MatMul", x, up[:, loud]), bias[loud]), down[loud])

        quiet = ~np.isin(np.arange(len(bias)), loud)
        [(wide, shift)] = self.smoothed(x, [up * quiet])
        wide = op("Gelu", op("Add", wide, (bias + shift) * quiet))  # quicker than BiasGelu
        # Not centred or smoothed: most of these values are near zero, and either step measured worse.
        rounded = round_weight(down * quiet[:, None], moments, np.zeros(len(bias)), quiet)
        product = self.product(*self.to_bytes(wide, GELU_ZERO, GELU_LEAST), GELU_ZERO, rounded.integers, rounded.scales)
        self.stand_in(contract, op("Add", product, exact), rounded.shift)
        return {expand.name, gelu.name, contract.name}

    def smoothed(self, x: str, weights: list[np.ndarray]) -> list[tuple[str, np.ndarray]]:
        """For each weight, x @ weight less a constant shift, and that shift. They share one quantization of x."""
        op, moments, joined = self.graph.op, self.moments.pop(x), np.hstack(weights)
        centre, gain = moments.mean.astype(np.float32), smoothing_gain(joined, moments.variance)
        rounded = round_weight(joined, moments, centre, gain)
        integers, scale = self.to_bytes(op("Mul", op("Sub", x, centre), gain), CENTRED_ZERO)
        parts = (np.split(part, len(weights), axis=-1) for part in (rounded.integers, rounded.scales, rounded.shift))
        return [
            (self.product(integers, scale, CENTRED_ZERO, weight, scales), shift)
            for weight, scales, shift in zip(*parts, strict=True)
        ]

    def to_bytes(self, x: str, zero: int, least: float | None = None) -> tuple[str, str]:
        """Bytes [tokens, width], and the scale [tokens, 1] that undoes them. `least` spares a pass over x."""
        op, floats = self.graph.op, self.graph.floats
        above = op("Mul", op("ReduceMax", x, [1]), floats(1 / (255 - zero)))
        below = floats(-least / zero) if least else op("Mul", op("ReduceMin", x, [1]), floats(-1 / zero))
        scale = op("Max", above, below, floats(1e-12))
        zeros = op("Expand", np.array(zero, np.uint8), self.graph.size(x, 0))
        return op("QuantizeLinear", x, op("Reshape", scale, [-1]), zeros, axis=0), scale

    def product(self, x: str, scale: str, zero: int, weight: np.ndarray, scales: np.ndarray) -> str:
        op = self.graph.op
        return op(
            "Mul", op("MatMulIntegerToFloat", x, weight, self.graph.floats(1), scales, np.array(zero, np.uint8)), scale
        )

    def stand_in(self, node: onnx.NodeProto, product: str, shift: np.ndarray) -> None:
        adder = self.next(node)
        adder.input[0] = product
        self.graph.constant(self.take(adder.input[1]) + shift, name=adder.input[1])

    def next(self, node: onnx.NodeProto) -> onnx.NodeProto:
        return self.readers[node.output[0]][0]

    def take(self, name: str) -> np.ndarray:
        tensor = onnx.TensorProto()
        tensor.CopyFrom(self.tensors.pop(name))  # a copy, because reading keeps the bytes in the tensor
        return numpy_helper.to_array(tensor, str(self.folder))
