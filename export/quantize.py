"""fp32 model folder -> int8 model folder.

Each large matrix product gets integer weights, and each token its own activation scale,
so that a row's result does not depend on its batch.
"""

import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from export.builder import Builder
from export.folder import GRAPH, GRAPH_WEIGHTS, TOKENIZER, ModelFolder
from export.rounding import Moments, Rounded, round_weight
from export.session import Feed, Session

ZERO_POINT = np.array(128, np.uint8)


def quantize(exact: ModelFolder, target: Path, feeds: Sequence[Feed], threads: int) -> ModelFolder:
    """Fill the empty folder `target`. `feeds` are sample batches without padding."""
    model = onnx.load(exact.graph, load_external_data=False)
    products = defaultdict(list)  # products of one input share its quantization
    for node in model.graph.node:
        if node.op_type == "MatMul":
            products[node.input[0]].append(node)
    moments = _measure(exact, list(products), feeds, threads)
    with (target / GRAPH_WEIGHTS).open("wb") as file:
        graph = Builder(file, np.float32, prefix="int8_")
        _rewrite(graph, model.graph, exact.path, products, moments)
        graph.save(target / GRAPH)
    shutil.copyfile(exact.tokenizer, target / TOKENIZER)
    return ModelFolder(target, replace(exact.manifest, precision="int8"))


def _measure(exact: ModelFolder, inputs: list[str], feeds: Sequence[Feed], threads: int) -> dict[str, Moments]:
    model = onnx.load(exact.graph, load_external_data=False)
    model.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in inputs)
    session = Session(exact, threads, graph=model.SerializeToString())
    moments: dict[str, Moments] = {}
    for feed in feeds:
        for name, rows in zip(inputs, session.run(feed)[1:], strict=True):
            # Products that see only the tokens read out cost next to nothing, and stay exact.
            if len(rows) == feed["input_ids"].size:
                moments.setdefault(name, Moments(rows.shape[1])).add(rows)
    return moments


def _rewrite(
    graph: Builder,
    old: onnx.GraphProto,
    folder: Path,
    products: dict[str, list[onnx.NodeProto]],
    moments: dict[str, Moments],
) -> None:
    tensors = {tensor.name: tensor for tensor in old.initializer}

    def take(name: str) -> np.ndarray:
        tensor = onnx.TensorProto()
        tensor.CopyFrom(tensors.pop(name))  # a copy, because reading keeps the bytes in the tensor
        return numpy_helper.to_array(tensor, str(folder))

    bias_of = {node.input[0]: node.input[1] for node in old.node if node.op_type in ("Add", "BiasGelu")}
    replaced = set()
    for node in old.node:
        if node.op_type == "MatMul" and node.input[0] in moments:
            siblings = products[node.input[0]]
            weights = [take(sibling.input[1]) for sibling in siblings]
            rounded = round_weight(np.hstack(weights), moments.pop(node.input[0]))
            integers, scale = _quantize_rows(graph, node.input[0], rounded)
            start = 0
            for sibling, weight in zip(siblings, weights, strict=True):
                columns, start = slice(start, start + weight.shape[1]), start + weight.shape[1]
                operands = rounded.integers[:, columns], graph.floats(1), rounded.scales[columns], ZERO_POINT
                graph.op("Mul", graph.op("MatMulIntegerToFloat", integers, *operands), scale, name=sibling.output[0])
                bias = bias_of[sibling.output[0]]
                graph.constant(take(bias) + rounded.centre @ weight, name=bias)
                replaced.add(sibling.name)
        elif node.name not in replaced:
            graph.nodes.append(node)
    for name in list(tensors):
        graph.constant(take(name), name=name)
    graph.inputs.extend(old.input)
    graph.outputs.extend(old.output)


def _quantize_rows(graph: Builder, x: str, rounded: Rounded) -> tuple[str, str]:
    """Bytes [tokens, width], and the scale [tokens, 1] that undoes them."""
    op = graph.op
    x = op("Mul", op("Sub", x, rounded.centre), rounded.gain)
    largest = op("ReduceMax", op("Abs", x), [1])
    scale = op("Max", op("Mul", largest, graph.floats(1 / 127)), graph.floats(1e-12))
    return op("QuantizeLinear", op("Div", x, scale), graph.floats(1), ZERO_POINT), scale
