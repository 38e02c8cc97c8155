"""Writes an ONNX graph node by node, streaming its weights to disk."""

from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 20
RUNTIME_DOMAIN = "com.microsoft"
RUNTIME_OPERATORS = {
    "BiasGelu",
    "FusedMatMul",
    "MatMulIntegerToFloat",
    "MultiHeadAttention",
    "SkipLayerNormalization",
}
# Page-aligned weights are mapped into memory, so embedding rows that no text uses cost nothing.
PAGE_BYTES = 4096

Operand = str | np.ndarray | int | list[int]


class Builder:
    """Collects nodes. A value is known by its name; arrays and integers become constants."""

    def __init__(self, weights: BinaryIO, dtype: type[np.floating], prefix: str = "") -> None:
        self.dtype = dtype
        self._weights = weights
        self._prefix, self._numbers = prefix, count()
        self.nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []

    def input(self, name: str, dtype: type, *shape: str) -> str:
        self.inputs.append(helper.make_tensor_value_info(name, _element_type(dtype), shape))
        return name

    def output(self, name: str, value: str) -> None:
        """Expose `value` as float32."""
        self.op("Cast", value, name=name, to=onnx.TensorProto.FLOAT)
        self.outputs.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))

    def op(self, operator: str, *operands: Operand, name: str = "", **attributes: Any) -> str:
        name = name or self._name(operator)
        inputs = [x if isinstance(x, str) else self.constant(x) for x in operands]
        domain = RUNTIME_DOMAIN if operator in RUNTIME_OPERATORS else ""
        self.nodes.append(helper.make_node(operator, inputs, [name], name, domain=domain, **attributes))
        return name

    def distinct(self, values: str) -> tuple[str, str]:
        """For a vector: where each distinct value first stands, and which of them each value is."""
        name = self._name("Unique")
        self.nodes.append(helper.make_node("Unique", [values], [name, f"{name}_first", f"{name}_which"], name))
        return f"{name}_first", f"{name}_which"

    def scan(self, body: Callable[..., str], *operands: str) -> str:
        """What `body` makes of each row of the operands, stacked. It may use any value made before."""
        outer, self.nodes, rows = self.nodes, [], [self._name("row") for _ in operands]
        *inputs, output = map(helper.make_empty_tensor_value_info, [*rows, body(*rows)])
        graph, self.nodes = helper.make_graph(self.nodes, self._name("body"), inputs, [output]), outer
        return self.op("Scan", *operands, body=graph, num_scan_inputs=len(operands))

    def cast(self, value: str, dtype: type) -> str:
        return self.op("Cast", value, to=_element_type(dtype))

    def floats(self, values: np.ndarray | float) -> str:
        """A constant in the graph's own floating-point type."""
        return self.constant(np.asarray(values, self.dtype))

    def shape(self, *sizes: str | int) -> str:
        """A shape made of fixed sizes and of sizes that `size` read."""
        return self.op("Concat", *([s] if isinstance(s, int) else s for s in sizes), axis=0)

    def size(self, value: str, axis: int) -> str:
        return self.op("Shape", value, start=axis, end=axis + 1)

    def constant(self, values: np.ndarray | int | Sequence[int], name: str = "") -> str:
        array = values if isinstance(values, np.ndarray) else np.array(values, np.int64)
        name = name or f"{self._prefix}constant_{len(self._constants)}"
        if array.nbytes < PAGE_BYTES:
            self._constants.append(numpy_helper.from_array(array, name))
            return name
        self._weights.write(bytes(-self._weights.tell() % PAGE_BYTES))
        tensor = onnx.TensorProto(name=name, dims=array.shape, data_type=_element_type(array.dtype))
        tensor.data_location = onnx.TensorProto.EXTERNAL
        place = {"location": Path(self._weights.name).name, "offset": self._weights.tell(), "length": array.nbytes}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        self._weights.write(np.ascontiguousarray(array).data)
        self._constants.append(tensor)
        return name

    def save(self, path: Path) -> None:
        graph = helper.make_graph(self.nodes, "encoder", self.inputs, self.outputs, self._constants)
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(RUNTIME_DOMAIN, 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=9, producer_name="nli-engine")
        path.write_bytes(model.SerializeToString())

    def _name(self, kind: str) -> str:
        return f"{self._prefix}{kind}_{next(self._numbers)}"


def _element_type(dtype: type | np.dtype) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
