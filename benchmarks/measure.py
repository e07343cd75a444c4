"""Timing utilities, and the output of results with a description of the machine."""

import platform
import re
import statistics
import time
from collections.abc import Callable, Hashable
from importlib.metadata import version
from pathlib import Path

import jax
import jax.numpy as jnp

from benchmarks.sections import format_sections, parse_sections
from ftxlib._core.batching import get_cpu_count


def time_call(call: Callable[[], object]) -> float:
    """Return the wall time of `call` in seconds, including asynchronous JAX execution."""
    start_time = time.perf_counter()
    result = call()
    # The arrays of a list are outputs of one computation, so the first is ready when all are.
    first_output = result[0] if isinstance(result, list) else result
    if isinstance(first_output, jax.Array):
        first_output.block_until_ready()
    return time.perf_counter() - start_time


def measure_median_seconds(call: Callable[[], object], repeat_count: int) -> float:
    return statistics.median(time_call(call) for _ in range(repeat_count))


def time_interleaved(
    calls: dict[Hashable, Callable[[], object]], round_count: int = 5
) -> dict[Hashable, float]:
    """Return each call's median seconds. Calls alternate, so that transient load affects all."""
    for call in calls.values():
        time_call(call)
    repeat_counts = {
        name: max(1, min(1000, int(0.05 / time_call(call)))) for name, call in calls.items()
    }

    def time_candidate(name: Hashable) -> float:
        time.sleep(0.03)  # the previous candidate's threads busy-wait briefly
        return measure_median_seconds(calls[name], repeat_counts[name])

    round_times = [{name: time_candidate(name) for name in calls} for _ in range(round_count)]
    return {name: statistics.median(times[name] for times in round_times) for name in calls}


def measure_matmul_rate() -> float:
    """Return the peak FLOP/s of a large float32 matrix product."""
    size = 2048 if jax.default_backend() == "cpu" else 8192
    matrix = jax.random.normal(jax.random.key(0), (size, size))
    square_fn = jax.jit(lambda a: jnp.matmul(a, a, precision="highest"))
    return 2 * size**3 / min(time_call(lambda: square_fn(matrix)) for _ in range(20))


def describe_machine() -> str:
    if jax.default_backend() != "cpu":
        return f"{jax.device_count()} x {jax.devices()[0].device_kind}"
    cpuinfo_path = Path("/proc/cpuinfo")
    cpuinfo = cpuinfo_path.read_text() if cpuinfo_path.exists() else ""
    cpu_names = re.findall(r"model name\s*: (.*)", cpuinfo)
    name, count = cpu_names[0] if cpu_names else platform.machine(), get_cpu_count()
    return f"{name}, {count} core{'s' * (count > 1)}"


def write_results(name: str, lines: list[str], packages: list[str]) -> None:
    """Replace the section `name` of this machine's results file, which the speed page includes."""
    versions = ", ".join(f"{package} {version(package)}" for package in packages)
    description = describe_machine()
    report = "\n".join([f"{description}; {versions}.", "", *lines])
    stem = re.sub(r"[^a-z0-9]+", "-", description.lower())
    path = Path(__file__).parent / "results" / f"{stem}.md"
    sections = parse_sections(path.read_text()) if path.exists() else {}
    path.write_text(format_sections(sections | {name: report}))
    print(f"{report}\nWritten to {path}")
