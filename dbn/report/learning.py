"""The sections on how training went: learning curves and diagnostics."""

from collections.abc import Iterator
from typing import Any

from dbn.report import charts
from dbn.report.blocks import Block, Picture, Table, counted, number
from dbn.report.headline import SPLITS

BOOKKEEPING = ("stage", "phase", "epoch", "seconds")
# The name of each figure on its axis, and how to read it.
_FIGURES = {
    "pseudo_likelihood": (
        "pseudo-likelihood (proxy)",
        "The pseudo-likelihood, in nats a variable, is a proxy and not the likelihood: it says how well a "
        "layer guesses some of its inputs from the rest. Higher is better, but layers cannot be compared.",
    ),
    "likelihood": ("log-likelihood", "The log-likelihood is a quick estimate or bound, in nats a row."),
    "gain": ("gain", "The gain is how far the table model's hidden units lower its loss, in nats a row."),
    "error": ("error", "The error is the share of rows given a wrong label."),
    "loss": ("loss", "The loss is what training lowers."),
    "brier": ("Brier score", "The Brier score is the squared error of the predicted probabilities."),
    "squared_error": ("squared error", "The squared error is that of a row after a pass up and back down."),
    "rmse": ("RMSE", "If a figure worsens towards the end, raise pretrain.shrinkage or set patience."),
    "ndcg@10": ("nDCG@10", "A higher nDCG is better."),
    "least_swap_rate": ("least swap rate", "A least swap rate near 0 calls for more temperatures."),
    "swap_rate": ("swap rate", "The swap rate is the share of offered states that the chains take."),
    "pace": ("pace", "The pace is the share of the learning rate that the chains can keep up with."),
    "mean_field_converged": ("mean field converged", "Mean field should converge in nearly all rows."),
}

Records = list[dict[str, Any]]


def _curves_of(records: Records) -> dict[str, dict[str, charts.Curve]]:
    """By figure, then by split."""
    figures: dict[str, dict[str, charts.Curve]] = {}
    for key in dict.fromkeys(key for record in records for key in record if key not in BOOKKEEPING):
        prefix, _, rest = key.partition("_")
        split, figure = (SPLITS[prefix], rest) if prefix in SPLITS else ("", key)
        epochs, values = zip(*((one["epoch"], one[key]) for one in records if key in one), strict=True)
        figures.setdefault(figure, {})[split] = (epochs, values)
    return figures


def _stage_picture(stage: str, phases: dict[str, Records]) -> Picture | None:
    panels, readings = [], {}
    for phase, records in phases.items():
        for figure, lines in _curves_of(records).items():
            name, readings[figure] = _FIGURES.get(figure, (figure.replace("_", " "), ""))
            panels.append((phase.capitalize(), name, lines))
    if not panels:
        return None
    caption = " ".join(readings.values())
    if any(len(lines) > 1 for *_, lines in panels):
        caption += " If validation worsens while training improves, the model overfits."
    return Picture(f"curves-{stage.replace(' ', '-')}.png", f"Stage: {stage}", caption, charts.curves(panels))


def _by_phase(history: Records) -> dict[str, dict[str, Records]]:
    stages: dict[str, dict[str, Records]] = {}
    for record in history:
        if "epoch" in record:
            stages.setdefault(record["stage"], {}).setdefault(record["phase"], []).append(record)
    return stages


def overlaid_curves(histories: dict[str, Records]) -> Iterator[Picture]:
    """A picture for each stage, with a line for each run. It shows validation rows where a run has them."""
    stages: dict[str, dict[tuple[str, str], dict[str, charts.Curve]]] = {}
    for run, history in histories.items():
        for stage, phases in _by_phase(history).items():
            for phase, records in phases.items():
                for figure, lines in _curves_of(records).items():
                    split = "validation" if "validation" in lines else next(iter(lines))
                    key = (
                        ", ".join(filter(None, [phase.capitalize(), split])),
                        _FIGURES.get(figure, [figure])[0],
                    )
                    stages.setdefault(stage, {}).setdefault(key, {})[run] = lines[split]
    for stage, panels in stages.items():
        content = charts.curves([(*key, lines) for key, lines in panels.items()], list(histories))
        yield Picture("curves.png", f"Stage: {stage}", "Each run's learning curves, by epoch.", content)


def learning_curves(history: Records) -> Iterator[Block]:
    stages = _by_phase(history)
    yield from filter(None, (_stage_picture(stage, phases) for stage, phases in stages.items()))
    rows = [
        [stage, phase, f"{records[-1]['epoch']:,}", f"{records[-1]['seconds']:,.1f}"]
        for stage, phases in stages.items()
        for phase, records in phases.items()
    ]
    if rows:
        caption = "Every phase of training, in order. One that tracks no figure has no curve."
        yield Table("Phases", caption, ["Stage", "Phase", "Epochs", "Seconds"], rows)


def trials(history: Records) -> Table:
    records = [record for record in history if record.get("phase", "").startswith("trial")]
    keys = [key for key in records[0] if key not in BOOKKEEPING]
    rows = [[one[key] if key == "method" else number(one[key]) for key in keys] for one in records]
    caption = "The trial with the highest validation likelihood, less its standard error, is the model."
    return Table("Search", caption, [key.replace("_", " ").capitalize() for key in keys], rows)


def _checks(found: dict[str, Any]) -> Iterator[list[str]]:
    verdict = "The chains mix." if found["mixes"] else "The chains hardly mix."
    sweeps = counted(max(1, round(found["autocorrelation_time"])), "sweep")
    reading = f"{verdict} This is how long a Gibbs chain takes to forget its state."
    yield ["Autocorrelation time", sweeps, reading]
    rates = found["swap_rates"]
    reading = (
        f"How often neighbours among {len(rates) + 1} temperatures trade states, hottest first: "
        f"{', '.join(f'{rate:.0%}' for rate in rates)}. One near 0 means that tempering needs more of them."
    )
    yield ["Swap rates", f"{min(rates):.0%} to {max(rates):.0%}", reading]
    gap = "not known"
    if "free_energy_gap" in found:
        gap = f"{number(round(found['free_energy_gap'], 2))} ± {found['free_energy_gap_stderr']:.2f} nats"
    reading = "How much less likely validation rows are than training rows, if there are any."
    yield ["Free-energy gap", gap, f"{reading} A gap of several times its error is a sign of overfitting."]


def diagnostics(found: dict[str, Any], is_image: bool) -> Iterator[Block]:
    caption = "Whether the samples can be trusted, and whether the model has learned its rows by heart."
    yield Table("Mixing and overfitting", caption, ["Check", "Value", "How to read it"], list(_checks(found)))
    faults = ("dead", "saturated", "constant", "duplicate")
    rows = [
        [str(layer), *(f"{health[key]:,}" for key in ("size", *faults))]
        for layer, health in enumerate(found["layers"], 1)
    ]
    caption = (
        f"Units that add nothing, over {counted(found['layers'][0]['rows'], 'training row')}: always off "
        "(dead), always on (saturated), always the same, or a copy of another. A few do no harm."
    )
    yield Table("Health of the hidden units", caption, ["Layer", "Units", *map(str.capitalize, faults)], rows)
    moments = [name for name in ("means", "correlations") if found[f"data_{name}"]]
    panels = [(name.capitalize(), found[f"data_{name}"], found[f"model_{name}"]) for name in moments]
    caption = (
        "One dot for the mean of each encoded input, and one for the correlation of each pair of the most "
        "varied inputs. A model that matches the data puts them on the line."
    )
    if is_image:
        caption += " Grey pixels are more strongly correlated than any binary samples that stand for them."
    yield Picture("moments.png", "Data against model", caption, charts.against(panels, "data", "model"))
