"""Draw the README's picture from the manual's tables. It needs the report extra."""

import re
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
OURS, THEIRS = "#1f6feb", "#9aa4b1"


def figure_in(page, before):
    return float(re.search(re.escape(before) + r"([\d.]+)", (DOCS / page).read_text())[1])


def bars(axes, title, figures, spelling):
    colours = [OURS] + [THEIRS] * (len(figures) - 1)
    axes.bar_label(
        axes.barh(list(figures), figures.values(), color=colours), fmt=spelling, padding=3
    )
    axes.set(xticks=[], xlim=(0, 1.2 * max(figures.values())))
    axes.set_title(title, loc="left", fontsize=10)
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def main():
    epochs = {
        "neuralcf": "[64,32,16,8] | ",
        "PyTorch loop": "| PyTorch loop, ",
        "RecBole": "RecBole, ",
    }
    lists = {
        "neuralcf's default": "`Fusion()` | ",
        "implicit's ALS, tuned": "on the test rows | ",
        **{name: f"\n| `{name}` | 0" for name in ("EASE", "NeuMF", "Popularity")},
    }
    figure = Figure((9, 2.3), layout="constrained")
    left, right = figure.subplots(1, 2)
    seconds = {name: figure_in("benchmarks.md", before) for name, before in epochs.items()}
    bars(left, "An epoch of NeuMF on MovieLens-1M, two cores", seconds, "{:.3g} s")
    ndcgs = {name: figure_in("models.md", before) for name, before in lists.items()}
    bars(right, "NDCG@10 on Online Retail's last weeks", ndcgs, "{:.3f}")
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "neuralcf"}):
        figure.savefig(DOCS / "results.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
