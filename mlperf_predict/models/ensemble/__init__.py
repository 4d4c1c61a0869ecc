"""The default method: networks that scale as programs do, and a local correction of what they leave."""

from mlperf_predict.models.ensemble.method import Ensemble

__all__ = ["Ensemble"]
