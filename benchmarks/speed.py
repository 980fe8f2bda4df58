"""Time this package and its peers, interleaved, and print Markdown tables. See docs/performance.md.

python benchmarks/speed.py [--only CASE] [--threads N] [--avx2] [--quick]
"""

import argparse
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module, metadata
from pathlib import Path

import numpy as np
import speed_fits
import torch
from speed_limits import limits_table
from speed_peers import LIBRARIES, OURS, PLAIN, UNROUNDED, Contender, Job, Training, with_precision
from threadpoolctl import threadpool_limits
from torch import Tensor

import dbn
from dbn.data import named
from dbn.data.settings import DataSettings
from dbn.data.sources import read_source
from dbn.kernels.compiled import HAS_PAIRS

SETTLING_SECONDS = 0.1
"""NumPy's and torch's idle threads spin for a while, which would slow the next contender."""
AVX2_ONLY = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+popcnt,+lzcnt",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}
"""Each library reads its variable as it is loaded."""


class Material:
    """The data and the trained models, made when first needed. `quick` enlarges the bundled digits."""

    def __init__(self, quick: bool) -> None:
        self.quick = quick

    @cached_property
    def grey(self) -> Tensor:
        if self.quick:
            images = torch.tensor(named.digits()["train"].inputs[:1000])
            return torch.nn.functional.interpolate(images[:, None], size=28).flatten(1)
        images = read_source("mnist", DataSettings(train="mnist"), needs_target=False)["train"].inputs
        return torch.tensor(np.array(images)).flatten(1) / 255

    @cached_property
    def binary(self) -> Tensor:
        return (self.grey > 0.5).float()

    @cached_property
    def small(self) -> Tensor:
        return (torch.tensor(named.digits()["train"].inputs[:1000]).flatten(1) > 0.5).float()

    @cached_property
    def half_on(self) -> Tensor:
        """The signs of random projections of the images."""
        projection = torch.randn(784, 784, generator=torch.Generator().manual_seed(0))
        return ((self.grey - self.grey.mean(0)) @ projection > 0).float()

    @cached_property
    def half(self) -> Tensor:
        return self.binary[:30_000]

    @cached_property
    def real(self) -> Tensor:
        """Standardised random projections of the images."""
        values = self.grey[:30_000] @ torch.randn(784, 784, generator=torch.Generator().manual_seed(0))
        return (values - values.mean(0)) / values.std(0)

    @cached_property
    def few_real(self) -> Tensor:
        return self.real[:5000, :50].contiguous()

    @cached_property
    def features(self) -> Tensor:
        with torch.no_grad():
            return self.rbm.hidden_mean(self.binary)

    @cached_property
    def rbm(self) -> dbn.RBM:
        """Every default: PCD-1, for ten epochs."""
        return self.trained(self.binary, 500, 100, 6000)

    def trained(self, data: Tensor, hidden: int, batch: int, updates: int) -> dbn.RBM:
        return OURS.train(Training(data, (hidden,), batch))(2 if self.quick else updates).fitted_.model.top


@dataclass(frozen=True)
class Case:
    """A peer's work is dense, so its time a step is the same from the start and fewer steps tell it.

    Ours depends on the model's state, and has the checks of the data and the pilot runs to pay off.
    """

    title: str
    make: Callable[[Contender], Job | None]
    count: int
    peer_count: int


def cases(material: Material) -> dict[str, Case]:
    def training(data: str, *settings: object) -> Callable[[Contender], Job | None]:
        return lambda who: who.train(Training(getattr(material, data), *settings))

    def gibbs(data: str, hidden: int, batch: int, updates: int) -> Callable[[Contender], Job | None]:
        models = []

        def make(who: Contender) -> Job | None:
            rows = getattr(material, data)
            models[:] = models or [material.trained(rows, hidden, batch, updates)]
            return who.gibbs(models[0], rows[:batch].round())

        return make

    def family(sites: int, symbols: str) -> Callable[[Contender], Job | None]:
        generator, count = torch.Generator().manual_seed(0), 100 if material.quick else 10_000
        profile = (2 * torch.randn(sites, len(symbols), generator=generator)).softmax(1)
        codes = torch.multinomial(profile, count, replacement=True, generator=generator).T
        return lambda who: who.train_family(codes, symbols, 100)

    def filters(count: int, kernel: int) -> Callable[[Contender], Job | None]:
        return lambda who: who.train_filters(material.grey.view(-1, 1, 28, 28), count, kernel, 32)

    return {
        "gibbs": Case("Gibbs sweep", lambda who: who.gibbs(material.rbm, material.binary[:100]), 100, 100),
        "pcd": Case("PCD-1 update", training("binary", (500,), 100), 3000, 100),
        "fit": Case("PCD-1, a whole fit of 2 epochs", training("half", (500,), 100), 600, 600),
        "cd10": Case("CD-10 update", training("binary", (500,), 100, "cd", 10), 600, 20),
        "ais": Case("AIS temperature", lambda who: who.ais(material.rbm, 100), 2000, 150),
        "small": Case("PCD-1, 64 × 32, batch 10", training("small", (32,), 10), 5000, 1000),
        "small-gibbs": Case("Gibbs, 64 × 32, 10 chains", gibbs("small", 32, 10, 5000), 1000, 1000),
        "wide": Case("PCD-1, 500 × 2000, on features", training("features", (2000,), 100), 600, 25),
        "wide-gibbs": Case("Gibbs, 500 × 2000", gibbs("features", 2000, 100, 600), 50, 50),
        "batch": Case("PCD-1, batch 1000", training("binary", (500,), 1000), 300, 10),
        "grey": Case("CD-1, grey pixels", training("grey", (500,), 100, "cd"), 1800, 60),
        "dense": Case("PCD-1, half the units on", training("half_on", (500,), 100), 1800, 60),
        "dense-gibbs": Case("Gibbs, half the units on", gibbs("half_on", 500, 100, 1200), 100, 100),
        "gaussian": Case("CD-1, Gaussian", training("real", (500,), 100, "cd", 1, "gaussian"), 900, 60),
        "small-gaussian": Case(
            "CD-1, Gaussian, 50 × 128", training("few_real", (128,), 100, "cd", 1, "gaussian"), 3000, 300
        ),
        "protein": Case("PCD-1, protein, 53 sites × 100", family(53, "ACDEFGHIKLMNPQRSTVWY-"), 5000, 100),
        "rna": Case("PCD-1, RNA, 136 sites × 100", family(136, "ACGU-"), 5000, 100),
        "filters": Case("CD-1, 40 filters of 12 × 12, batch 32", filters(40, 12), 300, 60),
        "small-filters": Case("CD-1, 32 filters of 7 × 7, batch 32", filters(32, 7), 300, 60),
        "stack": Case(
            "CD-1, 784-500-500-2000, grey", training("grey", (500, 500, 2000), 100, "cd"), 1200, 30
        ),
    }


def installed(contenders: tuple[Contender, ...]) -> list[Contender]:
    found = []
    for contender in contenders:
        try:
            import_module(contender.module)
            found.append(contender)
        except ImportError as error:
            print(f"Skipping {contender.name}: {error}.\n")
    return found


def measure(case: Case, contenders: list[Contender], repeats: int, quick: bool) -> dict[str, list[float]]:
    """Each contender's seconds a step in each round, after a short round to warm up."""
    jobs = {who.name: job for who in contenders if (job := case.make(who))}
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for job in jobs.values():
        job(3)
    for _ in range(repeats):
        for name, job in jobs.items():
            count = 3 if quick else case.count if name in (OURS.name, UNROUNDED.name) else case.peer_count
            time.sleep(0 if quick else SETTLING_SECONDS)
            start = time.perf_counter()
            job(count)
            times[name].append((time.perf_counter() - start) / count)
    return times


def summary(times: list[float] | None) -> str:
    if not times:
        return "–"
    median = statistics.median(times)
    return f"{median * 1e3:.3g} ±{(max(times) - min(times)) / 2 / median:.0%}"


def ratios(times: dict[str, list[float]]) -> list[str]:
    medians = {name: statistics.median(values) for name, values in times.items()}
    medians.pop(UNROUNDED.name, None)
    ours, plain = medians.pop(OURS.name), medians.pop(PLAIN.name, None)
    fastest = f"**{min(medians.values()) / ours:.1f}×**" if medians else "–"
    return [fastest, f"{plain / ours:.1f}×" if plain else "–"]


def print_row(cells: list[str], *, is_header: bool = False) -> None:
    print(f"| {' | '.join(cells)} |" + ("\n|" + "---|" * len(cells) if is_header else ""), flush=True)


FIRST_FIT = """
import time, numpy, dbn
rows, seconds = numpy.eye(100, dtype="float32"), []
estimator = dbn.DBNTransformer((50, 50), pretrain_epochs=1)
for _ in range(2):
    start = time.perf_counter()
    estimator.fit(rows).sample(10, steps=2)
    seconds.append(time.perf_counter() - start)
print(seconds[0] - seconds[1])
"""


def print_compilation() -> None:
    with tempfile.TemporaryDirectory() as cache:
        command, variables = [sys.executable, "-c", FIRST_FIT], os.environ | {"NUMBA_CACHE_DIR": cache}
        cold, cached = (float(subprocess.check_output(command, env=variables)) for _ in range(2))
    print(f"\nThe first fit and sample take {cold:.1f} s more, to compile; with the cache, {cached:.1f} s.")


def print_rounding(material: Material) -> None:
    """Train with and without rounding from the same seeds, and score held-out rows by AIS in float32."""
    held_out = len(material.binary) // 10
    print("\nLog-likelihood of held-out rows after PCD-1 with every default, for three seeds:\n")
    print_row(["DBN_PRECISION", "784 × 500, binary pixels", "Mean"], is_header=True)
    for precision in ("float32", "auto"):
        values = []
        for seed in range(3):
            settings = {"random_state": seed, "pretrain_epochs": 1 if material.quick else "auto"}
            estimator = dbn.DBNTransformer((500,), method="pcd", **settings)
            with with_precision(precision):
                model = estimator.fit(material.binary[held_out:].numpy()).fitted_.model
            settings = {"temperatures": 100 if material.quick else "auto", "reverse_rows": 0}
            generator = torch.Generator().manual_seed(seed)
            values.append(
                dbn.log_likelihood(model, material.binary[:held_out], generator=generator, **settings)
            )
        cells = ", ".join(f"{estimate.value:.1f} ±{estimate.stderr:.1f}" for estimate in values)
        print_row([precision, cells, f"{statistics.mean(estimate.value for estimate in values):.1f}"])


def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return f"{names[0] if names else platform.machine()} ({torch.backends.cpu.get_cpu_capability()})"


def print_activity(material: Material) -> None:
    rbm, rows = material.rbm, material.binary[:1000]
    with torch.no_grad():
        states = rbm.gibbs(rows, steps=100, generator=torch.Generator().manual_seed(0))
        data, chains = (f"{v.mean():.0%} and {rbm.hidden_mean(v).mean():.0%}" for v in (rows, states))
    print(f"\nVisible and hidden units on in the trained RBM: {data} on data, {chains} in its chains.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    names = [*cases(Material(True)), "limits", "compile", *speed_fits.TABLES, "rounding"]
    parser.add_argument("--only", action="append", choices=names, metavar="CASE", help=", ".join(names))
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--avx2", action="store_true", help="hold all contenders to AVX2")
    parser.add_argument(
        "--quick", action="store_true", help="a smoke test without MNIST; its times mean little"
    )
    options = parser.parse_args()
    if min(options.threads, options.repeats) < 1:
        parser.error("--threads and --repeats must be at least 1")
    if options.avx2 and not AVX2_ONLY.items() <= os.environ.items():
        sys.exit(subprocess.call([sys.executable, *sys.argv], env=os.environ | AVX2_ONLY))
    chosen = options.only or names[: names.index("compile") + (not options.quick)]
    material, repeats = Material(options.quick), 1 if options.quick else options.repeats

    warnings.simplefilter("ignore")
    libraries = installed(LIBRARIES)
    contenders = [OURS, *[UNROUNDED] * HAS_PAIRS, *libraries, PLAIN]
    threadpool_limits(options.threads)
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    packages = ["torch", "numba", *(library.name for library in libraries)]
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in packages)
    print(f"{processor()}, {options.threads} threads; {versions}.")

    if timed := [case for name, case in cases(material).items() if name in chosen]:
        print(f"Milliseconds a step: the median of {repeats} rounds ± half their range.\n")
        header = ["Step", *(who.name for who in contenders), "Over the fastest library", "Over plain torch"]
        print_row(header, is_header=True)
    for case in timed:
        times = measure(case, contenders, repeats, options.quick)
        print_row([case.title, *(summary(times.get(who.name)) for who in contenders), *ratios(times)])
    if "rbm" in vars(material):
        print_activity(material)
    if "compile" in chosen:
        print_compilation()
    for title, table in (entry for name, entry in speed_fits.TABLES.items() if name in chosen):
        print(f"\n{title}\n")
        for number, row in enumerate(table(material, repeats)):
            print_row(row, is_header=not number)
    if "rounding" in chosen:
        print_rounding(material)
    if "limits" in chosen:
        rbm = material.rbm
        torch.set_num_threads(1)
        print("\nOne thread, 784 × 500, 100 rows, the fastest of many runs:\n")
        for number, row in enumerate(limits_table(rbm, material.binary[:100], 1 if options.quick else 30)):
            print_row(row, is_header=not number)


if __name__ == "__main__":
    try:
        main()
    except dbn.DBNError as error:
        sys.exit(str(error))
