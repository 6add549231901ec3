"""The experiment of Chan, Guerquin and Sozio (WWW 2018), repeated on the earthquakes.

A window slides over the stream. At regular stops, the true radius of Shoal's centres and of the
(6+ε) sliding-window algorithm's is divided by the lower bound that Shoal's witnesses prove.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from algorithms.core.arrays import Array
from algorithms.core.metric import Metric
from algorithms.kcenter import KCenter
from scripts import datasets
from scripts.baselines.chords import covering_chord
from scripts.baselines.sliding_kcenter import sliding_centers

GEO = Metric("geo")
WINDOW = 60_000
STOPS = 30
K = 20
EPSILON = 0.1
KS = (5, 10, 20, 50, 100)
EPSILONS = (0.1, 0.25, 0.5, 1.0)
COLORS = {"Shoal": "#0072b2", "Cohen-Addad, Schwiegelshohn and Sohler (6+ε)": "#d55e00"}


def ratios(stream: Array, window: int, k: int, epsilon: float) -> Array:
    """A row for each algorithm in `COLORS`, and a column for each stop."""
    vectors = GEO.vectors(stream)
    ends = np.linspace(window, len(stream), STOPS).astype(int)
    model = KCenter(k, epsilon, GEO.name)
    ours = []
    bounds = []
    start = 0
    for end in ends.tolist():
        model.insert(range(start, end), stream[start:end])
        model.delete(range(max(start - window, 0), end - window))
        answer = model.solution()
        start = end
        ours.append(np.array(answer.center_ids, int))
        bounds.append(answer.lower_bound)
    # A guess that holds covers the window within three times its reach, so no lower one can.
    guesses = np.exp(np.arange(np.log(min(bounds) / 3.1), np.log(3e7), np.log1p(epsilon / 6)))
    theirs = sliding_centers(vectors, window, k, GEO.chord(guesses), ends)
    chords = [
        [covering_chord(vectors[end - window : end], vectors[centers]) for centers in rivals]
        for end, *rivals in zip(ends, ours, theirs, strict=True)
    ]
    return GEO.distance(np.array(chords).T) / bounds


def _draw(axes: Axes, results: dict[float, Array]) -> None:
    places = np.arange(len(results))
    for row, (name, color) in enumerate(COLORS.items()):
        axes.boxplot(
            [result[row] for result in results.values()],
            positions=places + (row - 0.5) * 0.34,
            widths=0.28,
            whis=(0, 100),
            patch_artist=True,
            boxprops={"facecolor": (color, 0.3), "edgecolor": color},
            medianprops={"color": color, "linewidth": 2},
            whiskerprops={"color": color},
            capprops={"color": color},
            label=name,
        )
    axes.set_xticks(places, [f"{value:g}" for value in results])
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)


def main() -> None:
    parser = argparse.ArgumentParser("python -m scripts.kcenter_experiment", description=__doc__)
    parser.add_argument("data", type=Path, help="folder of the public data sets")
    parser.add_argument("plot", type=Path, help="image file to write")
    arguments = parser.parse_args()
    stream = datasets.earthquakes(arguments.data).points
    results = {}
    print("| k | ε | " + " | ".join(f"{name}: median (extremes)" for name in COLORS) + " |")
    print("|---|---|---|---|")
    for k, epsilon in sorted({(k, EPSILON) for k in KS} | {(K, each) for each in EPSILONS}):
        results[k, epsilon] = result = ratios(stream, WINDOW, k, epsilon)
        cells = (f"{np.median(row):.2f} ({row.min():.2f} to {row.max():.2f})" for row in result)
        print(f"| {k} | {epsilon} | {' | '.join(cells)} |", flush=True)

    figure = Figure(figsize=(9, 4.2), layout="constrained")
    by_k, by_epsilon = figure.subplots(1, 2, sharey=True)
    _draw(by_k, {k: results[k, EPSILON] for k in KS})
    _draw(by_epsilon, {epsilon: results[K, epsilon] for epsilon in EPSILONS})
    by_k.set(xlabel=f"k (ε = {EPSILON})", ylabel="true radius ÷ lower bound", ylim=(1, None))
    by_epsilon.set(xlabel=f"ε (k = {K})")
    figure.suptitle(f"{STOPS} windows of {WINDOW:,} earthquakes: median, quartiles and extremes")
    figure.legend(*by_k.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.savefig(arguments.plot, dpi=130)


if __name__ == "__main__":
    main()
