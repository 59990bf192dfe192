"""The paper's Table 1 and Figures 4 to 7, from our measurements. Points are measured, and dashed lines derived."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from headstart.bench import Tables
from headstart.bench.paper.measurements import GateTrials, Timings, Trace
from headstart.bench.paper.model import hit_rate
from headstart.lessons.rules.certification import Rate, score_gate
from headstart.sessions.answers.gate import PAPER_THRESHOLD

THRESHOLDS = np.arange(0, 8.1, 0.25)


@dataclass(frozen=True)
class PaperReport:
    timings: Timings
    traces: Sequence[Trace]
    gate: GateTrials
    joules: float | None

    def tables(self) -> Tables:
        model, paths, hits = self.timings.model, self.timings.paths, [trace.hits.share for trace in self.traces]
        gates = {name: score_gate(trials, PAPER_THRESHOLD) for name, trials in self.gate.items()}
        quantities = [
            ("prefill, ms a token", model.prefill_per_token, "measured: slope of the engine's time"),
            ("decode step, ms", model.decode, "measured"),
            ("restore, ms", model.restore, "derived: what equation 5 leaves of a fall-through"),
            ("pre-position, ms", model.pre_position(self.timings.entry), "derived: equation 6"),
            ("a bar to its published answer, ms", self.timings.refresh_ms, "measured"),
            *((f"{name} p50, ms", path.p50_ms, "measured") for name, path in paths.items()),
            *((f"{name} p99, ms", path.p99_ms, "measured") for name, path in paths.items()),
            *((f"coverage at 2, {name}", str(score.coverage), "measured") for name, score in gates.items()),
            *((f"false accepts at 2, {name}", str(score.disagreements), "measured") for name, score in gates.items()),
            *((f"wrong at 2, {name}", str(score.errors), "measured") for name, score in gates.items()),
            ("hit rate", f"{min(hits):.2f} to {max(hits):.2f}", "measured"),
            ("energy of a pre-position, J", self.joules, "not measured" if self.joules is None else "measured: NVML"),
        ]
        return {
            "Table 1": [{"quantity": name, "value": value, "source": source} for name, value, source in quantities],
            "Figure 4": [
                {"entry tokens": entry, "measured ms": milliseconds, "equation 2, ms": model.cold(entry)}
                for entry, milliseconds in self.timings.by_entry.items()
            ],
            "Figure 6": [
                {
                    "queries an update": trace.ratio,
                    "measured hit rate": str(trace.hits),
                    "closed form": hit_rate(trace.ratio),
                    "measured mean ms": trace.mean_ms,
                    "equation 9, ms": self._expected(trace.ratio),
                }
                for trace in self.traces
            ],
        }

    def draw(self, path: Path) -> None:
        figure = Figure(figsize=(10, 13), layout="constrained")
        panels = figure.subplot_mosaic([["4a", "4b"], ["5", "5"], ["6a", "6b"], ["7a", "7b"]])
        self._by_entry(panels["4a"], panels["4b"])
        self._anatomy(panels["5"])
        self._by_ratio(panels["6a"], panels["6b"])
        self._risk(panels["7a"], panels["7b"])
        for name, axes in panels.items():
            axes.set_title(f"Figure {name}", loc="left")
            axes.legend(fontsize="small")
        figure.savefig(path, dpi=90)

    def _expected(self, ratio: float) -> float:
        fires = score_gate(self.gate["calibrated"], PAPER_THRESHOLD).coverage.share
        return self.timings.model.expected(hit_rate(ratio), fires, self.timings.entry, self.timings.delta)

    def _by_entry(self, latency: Axes, speedup: Axes) -> None:
        model, entries, measured = self.timings.model, list(self.timings.by_entry), list(self.timings.by_entry.values())
        latency.plot(entries, [model.cold(entry) for entry in entries], "--", label="cold, derived (eq. 2)")
        latency.plot(entries, measured, "ko", label="cold, measured")
        latency.axhline(model.fast, color="C1", label="fast, measured (eq. 3)")
        latency.set(xlabel="Entry (tokens)", ylabel="First token (ms)")
        speedup.plot(entries, [model.speedup(entry) for entry in entries], "--", label="derived (eq. 4)")
        speedup.plot(entries, [each / model.fast for each in measured], "ko", label="measured")
        speedup.set(xlabel="Entry (tokens)", ylabel="Cold over fast")

    def _anatomy(self, axes: Axes) -> None:
        model, entry, delta = self.timings.model, self.timings.entry, self.timings.delta
        names = [f"cold, {entry} tokens", f"fall-through, {delta} tokens", "fast"]
        parts = {
            "prefill": [model.pre_position(entry), model.pre_position(delta), 0],
            "decode": [model.decode, model.decode, 0],
        }
        left = np.zeros(3)
        for part, widths in parts.items():
            axes.barh(names, widths, left=left, label=f"{part}, derived (eq. 2, 5)")
            left += widths
        measured = [self.timings.paths[path].p50_ms for path in ("cold", "fall-through", "fast")]
        axes.plot(measured, names, "ko", label="measured: one pass, with no decode or restore of its own")
        axes.set(xlabel="First token (ms)")

    def _by_ratio(self, hits: Axes, latency: Axes) -> None:
        ratios, smooth = [trace.ratio for trace in self.traces], np.geomspace(0.1, 10, 50)
        hits.plot(smooth, [hit_rate(ratio) for ratio in smooth], "--", label="hit rate, derived")
        hits.plot(smooth, [1 - hit_rate(ratio) for ratio in smooth], "--", label="wasted work, derived (eq. 8)")
        _with_intervals(hits, ratios, [trace.hits for trace in self.traces], "hit rate, measured (95% interval)")
        hits.set(xscale="log", xlabel="Queries for each update", ylabel="Share of pre-positions")
        latency.plot(smooth, [self._expected(ratio) for ratio in smooth], "--", label="derived (eq. 9)")
        cold = self.timings.model.cold(self.timings.entry)
        latency.axhline(cold, color="C1", linestyle="--", label="cold, derived: the bound of eq. 10")
        latency.plot(ratios, [trace.mean_ms for trace in self.traces], "ko", label="measured mean")
        latency.set(xscale="log", xlabel="Queries for each update", ylabel="First token (ms)")

    def _risk(self, curve: Axes, sweep: Axes) -> None:
        for number, (name, trials) in enumerate(self.gate.items()):
            scores = [score_gate(trials, threshold) for threshold in THRESHOLDS]
            coverage, risk = [each.coverage.share for each in scores], [each.disagreements.share for each in scores]
            curve.plot(coverage, risk, f"C{number}o-", label=f"{name}, measured")
            sweep.plot(THRESHOLDS, coverage, f"C{number}o-", markersize=3, label=f"coverage, {name}, measured")
            sweep.plot(THRESHOLDS, risk, f"C{number}x", markersize=4, label=f"false accepts, {name}, measured")
        curve.set(xlabel="Coverage", ylabel="False accepts", xlim=(-0.03, 1.03))
        sweep.axvline(PAPER_THRESHOLD, color="black", linestyle=":")
        sweep.set(xlabel="Threshold", ylabel="Share")


def _with_intervals(axes: Axes, places: Sequence[float], rates: Sequence[Rate], label: str) -> None:
    axes.vlines(places, [rate.wilson[0] for rate in rates], [rate.wilson[1] for rate in rates], color="black")
    axes.plot(places, [rate.share for rate in rates], "ko", label=label)
