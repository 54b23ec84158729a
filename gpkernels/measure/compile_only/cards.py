"""The GPU models that `--card` selects."""

from typing import NamedTuple


class GPUSpec(NamedTuple):
    """The properties of a GPU model that XLA's cost model and code generator read."""

    name: str
    compute_capability: int
    multiprocessor_count: int
    fpus_per_multiprocessor: int
    clock_ghz: float
    shared_memory_bytes: int
    """Per multiprocessor."""
    l2_cache_bytes: int
    memory_bytes: int
    memory_bytes_per_second: int


CARDS = {
    "a100": GPUSpec("NVIDIA A100-SXM4-80GB", 8, 108, 64, 1.41, 167_936, 41_943_040, 85_100_068_864, 2_039_040_000_000),
    "h100": GPUSpec("NVIDIA H100 80GB HBM3", 9, 132, 128, 1.98, 233_472, 52_428_800, 84_942_979_072, 3_352_320_000_000),
    "b200": GPUSpec("NVIDIA B200", 10, 148, 128, 1.965, 233_472, 132_644_864, 191_502_876_672, 7_672_320_000_000),
}
DEFAULT_CARD = "h100"


def format_target_config(gpu: GPUSpec) -> str:
    """Return `gpu` as a GpuTargetConfigProto in protobuf's text format."""
    grid_limits = {"x": 2**31 - 1, "y": 65_535, "z": 65_535}
    block_limits = {"x": 1024, "y": 1024, "z": 64}
    extension = "ACCELERATED_FEATURES" if gpu.compute_capability >= 9 else "NONE"
    device = {
        "name": f'"{gpu.name}"',
        "cuda_compute_capability": f"{{ major: {gpu.compute_capability} feature_extension: {extension} }}",
        "core_count": gpu.multiprocessor_count,
        "fpus_per_core": gpu.fpus_per_multiprocessor,
        "clock_rate_ghz": gpu.clock_ghz,
        "shared_memory_per_core": gpu.shared_memory_bytes,
        "shared_memory_per_block_optin": gpu.shared_memory_bytes - 1024,
        "l2_cache_size": gpu.l2_cache_bytes,
        "device_memory_size": gpu.memory_bytes,
        "memory_bandwidth": gpu.memory_bytes_per_second,
        # The rest is the same on every GPU since Ampere.
        "shared_memory_per_block": 48 * 1024,
        "threads_per_warp": 32,
        "threads_per_block_limit": 1024,
        "threads_per_core_limit": 2048,
        **{f"block_dim_limit_{axis}": limit for axis, limit in grid_limits.items()},
        **{f"thread_dim_limit_{axis}": limit for axis, limit in block_limits.items()},
        **dict.fromkeys(["registers_per_core_limit", "registers_per_block_limit"], 2**16),
        # XLA puts loops into CUDA graphs only if these are recent enough.
        **dict.fromkeys(["driver_version", "runtime_version", "compile_time_toolkit_version"], '"13.0.0"'),
        "dnn_version": '"9.10.0"',
        "cub_version": '"3.1.2"',
    }
    fields = " ".join(f"{name}: {value}" for name, value in device.items())
    return (
        f'gpu_device_info {{ {fields} }} platform_name: "CUDA" device_description_str: "{gpu.name}" '
        "dnn_version_info { major: 9 minor: 10 }"
    )
