"""The experiments' results as Markdown tables and as plots."""

from pathlib import Path

from neuralcf.extras import import_extra
from neuralcf.files import replacing
from neuralcf.paper.experiments import Result, Series

_AXES = {
    "pretraining": ("NeuMF with and without pre-training", "factors"),
    "models": ("All models", "factors"),
    "k": ("Top K, at the most factors", "K"),
    "epochs": ("Learning curves, at the fewest factors", "epoch"),
    "depth": ("MLP's depth", "hidden layers"),
    "negatives": ("Negatives for each positive, at the fewest factors", "negatives"),
}
_PROTOCOLS = {
    "validation": "chosen on validation",
    "authors": "the authors' protocol: the epoch that is best on the test set",
    "epoch": "on the test set after each epoch",
}
_MEASURES = {"loss": "Training loss", "hr": "HR", "ndcg": "NDCG"}


def _protocols(series: Series) -> list[str]:
    first = next(iter(next(iter(series.values())).values()))
    return [protocol for protocol in _PROTOCOLS if protocol in first]


def tables(name: str, series: Series) -> str:
    """Return an experiment's heading and a Markdown table for each of its protocols."""
    title, varied = _AXES[name]

    def cell(result: Result | None, protocol: str) -> str:
        return "{hr:.4f} / {ndcg:.4f}".format(**result[protocol]) if result else ""

    lines = [f"## {title}"]
    for protocol in _protocols(series):
        rows = [[varied, *series], ["---"] * (len(series) + 1)]
        for value in sorted({value for line in series.values() for value in line}):
            rows.append(
                [str(value), *(cell(line.get(value), protocol) for line in series.values())]
            )
        lines += ["", f"HR / NDCG, {_PROTOCOLS[protocol]}:", ""]
        lines += [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join(lines)


def draw(name: str, series: Series, label: str, path: Path) -> None:
    """Save an experiment's plot as a PNG file. `label` names the data set in its title."""
    title, varied = _AXES[name]
    protocol = _protocols(series)[0]
    measures = list(_MEASURES) if protocol == "epoch" else ["hr", "ndcg"]
    # A Figure of its own, since pyplot would choose a backend for the whole process.
    figure = import_extra("matplotlib.figure", "report").Figure(
        figsize=(4.4 * len(measures) + 1.2, 3.6), layout="constrained"
    )
    figure.suptitle(f"{title}: {label}, {_PROTOCOLS[protocol]}", parse_math=False, fontsize=11)
    for axes, measure in zip(figure.subplots(1, len(measures)), measures, strict=True):
        for model, line in series.items():
            values = [result[protocol][measure] for result in line.values()]
            axes.plot(list(line), values, marker="o", markersize=3, label=model)
        cut = "" if measure == "loss" else "@K" if name == "k" else "@10"
        axes.set(xlabel=varied, ylabel=_MEASURES[measure] + cut)
        if varied == "factors":
            axes.set_xscale("log", base=2)
        if varied != "epoch":
            axes.set_xticks(list(line), map(str, line))
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    with replacing(path) as draft:
        figure.savefig(draft, format="png", dpi=100)
