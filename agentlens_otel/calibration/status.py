"""Whether a judge version has earned a place in a gate."""

from agentlens_otel.calibration.calibration import calibration_of
from agentlens_otel.store.database import Database


def is_calibrated(db: Database, evaluator: str, version: str) -> bool:
    """True if `calibrate` finds this version ready to gate on the store's labels."""
    calibration = calibration_of(db, evaluator, version)
    return calibration is not None and calibration.ready
