"""Opens a folder's graph in ONNX Runtime."""

import re
from collections.abc import Mapping
from contextlib import nullcontext
from threading import Lock
from typing import Any

import numpy as np
import onnxruntime

from export.errors import UsageError
from export.folder import ModelFolder
from export.graph.blocks import block_feed

Feed = Mapping[str, np.ndarray]
CUDA = "CUDAExecutionProvider"
OUT_OF_MEMORY = re.compile(
    "Failed to allocate|bad.alloc|out of memory|ALLOC_FAILED|Available memory of|allocation failed"
)
# The memory-efficient kernel, else the unfused one. From the H100 on, ONNX Runtime would rather take cuDNN's, which
# builds a plan for each thread and shape, and throws if it cannot.
ATTENTION_KERNELS = 2 | 16
INPUT_TYPES: dict[str, type] = {"tensor(int64)": np.int64, "tensor(int32)": np.int32, "tensor(bool)": np.bool_}


def providers(card: int | None) -> list[Any]:
    # TF32 would round an fp32 model's products to 10 bits. Without strict mode, 1.26 sums variances in fp16.
    options = {"device_id": card, "use_tf32": 0, "enable_skip_layer_norm_strict_mode": 1}
    return [*([] if card is None else [(CUDA, options | {"sdpa_kernel": ATTENTION_KERNELS})]), "CPUExecutionProvider"]


class Session:
    """Safe to run from several threads at once; they share one copy of the weights."""

    def __init__(self, folder: ModelFolder, threads: int, card: int | None = None, graph: bytes | None = None) -> None:
        """`card` is a GPU's index. `graph` stands in for the folder's own, and reads the same weights."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # failures reach us as exceptions
        options.enable_mem_pattern = False  # it keeps a plan for every shape that it has met
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(folder.graph.parent)
        )
        options.add_session_config_entry("session.force_spinning_stop", "1")  # its threads rest between batches
        if folder.manifest.own_graph:
            # Already fused by hand. ONNX Runtime's fusions are slower on a CPU, and would hide what a GPU runs.
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._session = onnxruntime.InferenceSession(
            graph or str(folder.graph), options, providers=providers(card), enable_fallback=False
        )
        if card is not None and CUDA not in self._session.get_providers():
            raise UsageError(f"ONNX Runtime could not put the model on cuda:{card}. Check nvidia-smi for free memory.")
        self._inputs = {item.name: INPUT_TYPES[item.type] for item in self._session.get_inputs()}
        self.takes_blocks = "query_rows" in self._inputs
        self._outputs = [item.name for item in self._session.get_outputs()]
        # One batch fills a GPU, and a second would only double the memory.
        self._turn = nullcontext() if card is None else Lock()

    def run(self, feed: Feed) -> list[np.ndarray]:
        """The graph takes the inputs that it knows and leaves the rest."""
        feed = {**feed, **block_feed(feed)} if self.takes_blocks else feed
        inputs: Feed = {name: np.ascontiguousarray(feed[name], dtype) for name, dtype in self._inputs.items()}
        try:
            binding = self._session.io_binding()
            for name, values in inputs.items():
                binding.bind_cpu_input(name, values)  # copies it to a GPU, before this batch's turn
            for name in self._outputs:
                binding.bind_output(name)
            with self._turn:
                binding.synchronize_inputs()
                self._session.run_with_iobinding(binding)
                binding.synchronize_outputs()
            return binding.copy_outputs_to_cpu()
        except Exception as error:  # ONNX Runtime tells this failure from others only by its wording
            if OUT_OF_MEMORY.search(str(error)):
                raise MemoryError("The model ran out of memory. Try fewer --threads, or a smaller model.") from error
            raise
