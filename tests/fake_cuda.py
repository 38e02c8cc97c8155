"""Stand-ins for NVIDIA's libraries: cards on which memory works and no kernel does anything.

That is enough for ONNX Runtime's real CUDA provider to load, and to place a graph's nodes by its own registry.
"""

import re
import subprocess
from pathlib import Path

import onnxruntime

PROVIDER = Path(onnxruntime.__file__).parent / "capi" / "libonnxruntime_providers_cuda.so"
SOURCE = """
#include <stdlib.h>
#include <string.h>
static int setting(const char *name, int usual) { return getenv(name) ? atoi(getenv(name)) : usual; }
int cuInit() { return setting("FAKE_INIT", 0); }
int cuDeviceGetCount(int *count) { *count = setting("FAKE_CARDS", 1); return 0; }
int cuDriverGetVersion(int *version) { *version = setting("FAKE_DRIVER", 99000); return 0; }
int cuDeviceGetName(char *name) { strcpy(name, "Fake"); return 0; }
int cuDeviceTotalMem_v2(size_t *bytes) { *bytes = 8ul << 30; return 0; }
int cuDeviceGet(int *device) { *device = 0; return 0; }
int cuDeviceGetAttribute(int *value, int which) { *value = which == 75 ? setting("FAKE_MAJOR", 8) : 0; return 0; }
int cuDevicePrimaryCtxRetain() { return 0; }
int cuCtxPushCurrent_v2() { return 0; }
int cuCtxPopCurrent_v2() { return 0; }
int cuMemGetInfo_v2(size_t *available, size_t *total) { *available = 5ul << 30; *total = 8ul << 30; return 0; }
int cudaGetDeviceCount(int *count) { return cuDeviceGetCount(count); }
/* A launch on a card that the library has no code for leaves cudaErrorNoKernelImageForDevice. */
static int last;
int __cudaLaunchKernel() { return last = setting("FAKE_MAJOR", 8) == 7 ? 209 : 0; }
int cudaLaunchKernel() { return __cudaLaunchKernel(); }
int cudaGetLastError() { int error = last; last = 0; return error; }
const char *cudaGetErrorName() { return "fake"; }
int cudaGetDevice(int *device) { *device = 0; return 0; }
int cudaMemGetInfo(size_t *available, size_t *total) { *available = *total = 8ul << 30; return 0; }
int cudaMalloc(void **memory, size_t bytes) { *memory = calloc(bytes, 1); return 0; }
int cudaMallocHost(void **memory, size_t bytes) { return cudaMalloc(memory, bytes); }
int cudaMemcpy(void *to, void *from, size_t bytes) { memcpy(to, from, bytes); return 0; }
int cudaMemcpyAsync(void *to, void *from, size_t bytes) { return cudaMemcpy(to, from, bytes); }
int cudaStreamIsCapturing(void *stream, int *status) { *status = 0; return 0; }
/* At CUDA 13's offsets: the warp's size, the limits of a block and a grid, and the compute capability. */
int cudaGetDeviceProperties(int *p) {
    memset(p, 0, 92 * sizeof *p); /* the caller leaves it unset */
    p[77] = 32; p[80] = 1024; p[84] = p[85] = p[86] = 65535; p[90] = setting("FAKE_MAJOR", 8); return 0;
}
int cudnnCreate(void **handle) { *handle = handle; return 0; }
int cudnnGetReductionWorkspaceSize(void *h, void *r, void *a, void *c, size_t *bytes) { *bytes = 0; return 0; }
int cudnnGetReductionIndicesSize(void *h, void *r, void *a, void *c, size_t *bytes) { *bytes = 0; return 0; }
const char *cudaGetErrorString(int error) { return error == 209 ? "no kernel image is available" : "fake"; }
"""


def build(folder):
    """`folder` then serves as LD_LIBRARY_PATH."""
    listing = subprocess.check_output(["objdump", "-pT", PROVIDER], text=True)
    wanted = set(re.findall(r"\*UND\*.* (_*cu[A-Za-z]\w+)$", listing, re.MULTILINE))
    wanted |= {name.decode() for name in re.findall(rb"\0(cudnn[A-Z]\w+)(?=\0)", PROVIDER.read_bytes())}
    rest = "".join(f"int {name}() {{ return 0; }}\n" for name in wanted if not re.search(rf"\b{name}\(", SOURCE))
    (folder / "fake.c").write_text(SOURCE + rest)
    for name in [*re.findall(r"NEEDED +(libcu\S+)", listing), "libcudnn.so"]:
        flags = ["-shared", "-fPIC", "-w", f"-Wl,-soname,{name},--default-symver"]
        subprocess.run(["gcc", *flags, folder / "fake.c", "-o", folder / name], check=True)
    return folder
