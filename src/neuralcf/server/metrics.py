"""What the server counts, for Prometheus."""

from functools import cache
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


class Metrics:
    """One application's Prometheus registry: request times, model loads and memory."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        own: dict[str, Any] = {"namespace": "neuralcf", "registry": self.registry}
        labels = "route", "status"
        times = Histogram("request_seconds", "Time to answer.", labels, buckets=_BUCKETS, **own)
        self.timer = cache(times.labels)
        self._loads = Counter("model_loads", "Model files read.", ["outcome"], **own)
        self._loaded = Gauge("model_loaded_timestamp_seconds", "When the model was read.", **own)

    def count_load(self, succeeded: bool) -> None:
        """Count a model file as served or refused."""
        self._loads.labels("served" if succeeded else "refused").inc()
        if succeeded:
            self._loaded.set_to_current_time()
