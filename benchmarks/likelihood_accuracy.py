"""How close AIS and the DBN bounds come to exact values, on random models and with default settings.

python benchmarks/likelihood_accuracy.py
"""

import time
import warnings

import torch

from dbn import DBN, RBM, DBNWarning, log_likelihood, log_partition

WEIGHT_DEVIATIONS = (0.25, 0.5, 1.0, 2.0, 3.0)
RBMS_EACH, DBNS = 20, 20
IMPORTANCE_SAMPLES = (1, 10, 100, 1000)


def random_rbm(visible: int, hidden: int, deviation: float, generator: torch.Generator) -> RBM:
    shapes = (visible, hidden), (visible,), (hidden,)
    weight, visible_bias, hidden_bias = (torch.randn(shape, generator=generator) for shape in shapes)
    return RBM.from_parameters(deviation * weight, visible_bias, hidden_bias)


def ais_accuracy(generator: torch.Generator) -> None:
    print("AIS against the exact log Z: 10 to 50 visible and 5 to 16 hidden units")
    print("| Weight deviation | RBMs | Mean error | Worst error | 95% interval covers | Doubted | Seconds |")
    print("|---|---|---|---|---|---|---|")
    results: dict[str, list[tuple[float, ...]]] = {}
    for deviation in WEIGHT_DEVIATIONS:
        for _ in range(RBMS_EACH):
            sizes = (
                int(torch.randint(low, high + 1, (), generator=generator))
                for low, high in ((10, 50), (5, 16))
            )
            rbm, start = random_rbm(*sizes, deviation, generator), time.perf_counter()
            ais = log_partition(rbm, method="ais", generator=generator)
            seconds = time.perf_counter() - start
            error = abs(ais.value - log_partition(rbm, method="exact").value)
            row = error, error <= 1.96 * ais.stderr, bool(ais.doubts), seconds
            results.setdefault(f"{deviation:g}", []).append(row)
    results["All"] = [row for rows in results.values() for row in rows]
    for name, rows in results.items():
        errors, covered, doubted, times = torch.tensor(rows).T
        figures = f"{errors.mean():.4f} | {errors.max():.3f} | {covered.mean():.0%} | {doubted.sum():.0f}"
        print(f"| {name} | {len(rows)} | {figures} | {times.median():.2f} |")


def bound_accuracy(generator: torch.Generator) -> None:
    print(
        f"\nThe bound against the exact likelihood: {DBNS} DBNs of 16-10-8-6 units, 200 of their own samples"
    )
    print("| `importance_samples` | Mean gap below exact | Smallest gap | Above exact by over 3 errors |")
    print("|---|---|---|---|")
    gaps, stderrs = torch.zeros(2, len(IMPORTANCE_SAMPLES), DBNS)
    for index in range(DBNS):
        net = DBN.from_rbms([random_rbm(*sizes, 0.5, generator) for sizes in ((16, 10), (10, 8), (8, 6))])
        rows = net.sample(200, steps=100, generator=generator)
        exact = log_likelihood(net, rows, method="exact").value
        for position, count in enumerate(IMPORTANCE_SAMPLES):
            bound = log_likelihood(net, rows, method="bound", importance_samples=count, generator=generator)
            gaps[position, index], stderrs[position, index] = exact - bound.value, bound.stderr
    for count, gap, stderr in zip(IMPORTANCE_SAMPLES, gaps, stderrs, strict=True):
        print(f"| {count} | {gap.mean():.3f} | {gap.min():.3f} | {(gap < -3 * stderr).sum()} |")


if __name__ == "__main__":
    warnings.simplefilter("ignore", DBNWarning)
    ais_accuracy(torch.Generator().manual_seed(0))
    bound_accuracy(torch.Generator().manual_seed(1))
