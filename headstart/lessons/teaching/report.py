"""A calibration's report: a few lines for the terminal, and a page with the risk-coverage plot."""

import io
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from headstart.lessons.rules import certification
from headstart.lessons.rules.certification import THRESHOLDS, Rate
from headstart.lessons.teaching.calibration import Result
from headstart.schemas.profile import GateSettings
from headstart.sessions.answers import gate

Table = tuple[tuple[str, ...], list[tuple[object, ...]]]


def verdict(result: Result) -> str:
    calibration = result.calibration
    certificate = calibration.certificate
    if certificate is None:
        return f"Fitted on {calibration.windows} windows, and not certified: --risk asks for a certificate."
    if certificate.threshold is None:
        outcome = "The gate is shut" if calibration.header else "No answer will carry a risk bound"
        return f"{outcome}, because no threshold passed: {certificate.reason}."
    failing = "are wrong, and at most as many disagree with the fall-through" if calibration.header else "are wrong"
    return (
        f"Certified on {certificate.windows} windows, at {certificate.confidence:.0%} confidence: of the answers "
        f"whose gap is above {certificate.threshold:g}, at most {certificate.risk * 100:g}% {failing}."
    )


def figures(result: Result) -> Table:
    """Tabulates the held-out windows' figures, with 95% Wilson intervals."""
    trials, certificate = result.held_out, result.calibration.certificate
    rows: list[tuple[str, Rate]] = []
    if not gate.why_uncertified(certificate):
        threshold = gate.threshold(GateSettings(), certificate)
        score, served = certification.score_gate(trials, threshold), certification.accepted(trials, threshold)
        rows += [(f"Gap above {threshold:g} (coverage)", score.coverage), ("  of those, wrong", score.errors)]
        if result.calibration.header:
            rows += [("  of those, at odds with the fall-through", score.disagreements)]
        rows += [
            (f"  of those, right on {choice}", certification.accuracy(served, choice)) for choice in result.choices
        ]
    rows += [("Right, whatever the gap", certification.accuracy(trials))]
    rows += [(f"  on {choice}", certification.accuracy(trials, choice)) for choice in result.choices]
    rows += [("Right without calibration", certification.accuracy(result.uncalibrated))]
    rows += [("Always the majority class", certification.majority_baseline(trials))]
    return ("Held-out windows", "count", "share (95% interval)"), [
        (name, f"{rate.count}/{rate.of}", rate) for name, rate in rows
    ]


def write_page(result: Result, question: str, path: Path) -> None:
    template = jinja2.Template(Path(__file__).with_name("report.html").read_text(), autoescape=True)
    page = template.render(
        calibration=result.calibration,
        question=question,
        verdict=verdict(result),
        tables=[figures(result), _sweep(result)],
        plot=_plot(result),
    )
    path.write_text(page, encoding="utf-8")


def _sweep(result: Result) -> Table:
    certificate = result.calibration.certificate
    rows: list[tuple[object, ...]] = []
    for threshold in THRESHOLDS:
        score = certification.score_gate(result.held_out, threshold)
        passed = "yes" if certificate and threshold in certificate.passed else ""
        rows.append((f"{threshold:g}", passed, score.coverage, score.errors, score.disagreements))
    header = "Threshold", "certified", "coverage", "wrong", "at odds with the fall-through"
    # A choice question has only the one path.
    return (header, rows) if result.calibration.header else (header[:-1], [row[:-1] for row in rows])


def _plot(result: Result) -> str:
    trials, certificate = result.held_out, result.calibration.certificate
    cuts = sorted({0.0, *(trial.gap for trial in trials)})
    scores = [score for cut in cuts if (score := certification.score_gate(trials, cut)).coverage.count]
    coverage = [100 * score.coverage.share for score in scores]
    intervals = [score.errors.wilson for score in scores]
    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes = figure.subplots()
    low, high = ([100 * interval[end] for interval in intervals] for end in (0, 1))
    axes.fill_between(coverage, low, high, alpha=0.2, label="95% Wilson interval")
    axes.plot(coverage, [100 * score.errors.share for score in scores], label="wrong", clip_on=False)
    if result.calibration.header:
        disagreements = [100 * score.disagreements.share for score in scores]
        axes.plot(coverage, disagreements, "--", label="at odds with the fall-through", clip_on=False)
    if certificate:
        axes.axhline(100 * certificate.risk, color="black", linestyle=":", label="risk asked for")
        if certificate.threshold is not None:
            chosen = certification.score_gate(trials, certificate.threshold)
            point = 100 * chosen.coverage.share, 100 * chosen.errors.share
            axes.plot(*point, "ko", label="certified threshold", clip_on=False)
    worst = max((score.failures / score.coverage.count for score in scores), default=0)
    top = 100 * min(1, max(0.1, 1.2 * worst, 2 * certificate.risk if certificate else 0))
    axes.set(xlabel="Coverage (%)", ylabel="Risk (%)", xlim=(0, 100), ylim=(0, top))
    axes.legend()
    svg = io.StringIO()
    figure.savefig(svg, format="svg")
    return svg.getvalue()[svg.getvalue().index("<svg") :]
