"""The paper's Figure 7: the gate's coverage and risk, calibrated on earlier years and tried on later ones."""

from collections.abc import Callable, Sequence
from pathlib import Path

from headstart.bench.quality.trend import Plan
from headstart.engine.engine import Engine
from headstart.lessons.rules.certification import Trial
from headstart.lessons.stored import calibrations
from headstart.lessons.teaching.calibration import Calibrator
from headstart.lessons.teaching.readings import read_all

GateTrials = dict[str, Sequence[Trial]]


def try_gate(engine: Engine, plan: Plan, data_dir: Path, on_read: Callable[[], object]) -> GateTrials:
    """Leaves the calibration in `data_dir`, for the server that is timed next."""
    calibrator = Calibrator(engine.model, plan.profile)
    readings = read_all(engine, calibrator.prompts(plan.windows), data_dir, on_read)
    earlier = len(plan.split.fit) + len(plan.split.held_out)
    calibration = calibrator.calibrate(plan.split, readings[:earlier], "trend", plan.risk).calibration
    calibrations.save_to_folder(calibration, data_dir)
    return {
        name: calibrator.trials(plan.windows[earlier:], readings[earlier:], applied)
        for name, applied in (("raw logits", None), ("calibrated", calibration))
    }
