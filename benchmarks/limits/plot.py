"""Draws what the provider saw."""

from pathlib import Path

from .replay import Run


def draw(runs: list[Run], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 1.2 + 2 * len(runs)), layout="constrained")
    rows = figure.subplots(len(runs), 2, sharex=True, sharey="col", squeeze=False, width_ratios=(3, 2))
    for run, (use, queue) in zip(runs, rows, strict=True):
        at, requests, tokens, waiting = zip(*run.samples, strict=True)
        minutes = [seconds * run.plan.speed / 60 for seconds in at]
        use.fill_between(minutes, 0, 105, where=[count > 0 for count in waiting], color="0.92", label="calls wait")
        use.plot(minutes, [100 * share for share in tokens], linewidth=0.9, label="tokens")
        use.plot(minutes, [100 * share for share in requests], linewidth=0.9, label="requests")
        use.set(ylim=(0, 105), ylabel="% of the limit")
        use.set_title(f"{run.system}: {run.refused:,} answers of 429 ({run.refused_share:.2%})", loc="left", size=10)
        queue.plot(minutes, waiting, color="0.3", linewidth=0.9)
        queue.set(ylabel="calls waiting")
    for axes in rows[-1]:
        axes.set(xlabel="minutes of the trace")
    figure.legend(*rows[0][0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle(title)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)
