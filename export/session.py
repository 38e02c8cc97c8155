"""Opens a folder's graph in ONNX Runtime."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnxruntime

from export.folder import ModelFolder

Feed = Mapping[str, np.ndarray]
CPU = ("CPUExecutionProvider",)
OUT_OF_MEMORY = re.compile("Failed to allocate|bad.alloc|out of memory|ALLOC_FAILED|Available memory of")
INPUT_TYPES: dict[str, type] = {"tensor(int64)": np.int64, "tensor(int32)": np.int32, "tensor(bool)": np.bool_}


class Session:
    """Safe to run from several threads at once; they share one copy of the weights."""

    def __init__(
        self, folder: ModelFolder, threads: int, providers: Sequence[Any] = CPU, graph: bytes | None = None
    ) -> None:
        """`graph` stands in for the folder's own, and reads the same weights."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # failures reach us as exceptions
        options.enable_mem_pattern = False  # it keeps a plan for every shape that it has met
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder.path))
        if folder.manifest.own_graph and folder.manifest.precision != "fp16":
            # Already fused by hand, and ONNX Runtime's own fusions are slower on a CPU.
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._session = onnxruntime.InferenceSession(graph or str(folder.graph), options, providers=list(providers))
        self._session.disable_fallback()
        self.providers: list[str] = self._session.get_providers()
        self._inputs = {item.name: INPUT_TYPES[item.type] for item in self._session.get_inputs()}

    def run(self, feed: Feed) -> list[np.ndarray]:
        """The graph takes the inputs that it knows and leaves the rest."""
        inputs: Feed = {name: np.ascontiguousarray(feed[name], dtype) for name, dtype in self._inputs.items()}
        try:
            return self._session.run(None, inputs)
        except Exception as error:  # ONNX Runtime tells this failure from others only by its wording
            if OUT_OF_MEMORY.search(str(error)):
                raise MemoryError("The model ran out of memory. Try fewer --threads, or a smaller model.") from error
            raise
