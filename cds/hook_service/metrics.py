"""What /metrics shows. No label holds anything from a request."""

from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from hooks.cards import UNCHECKED_TOPIC, levels_in
from models.core.assessment import URGENCY


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.assessments = Counter(
            "cds_assessments", "Assessments, by where they ran.", ["path"], registry=registry
        )
        self.cards = Counter("cds_cards", "Cards that were sent.", ["model", "level"], registry=registry)
        self.requests = Counter(
            "cds_requests", "CDS Hooks requests.", ["endpoint", "status"], registry=registry
        )
        self.seconds = Histogram(
            "cds_hook_seconds",
            "Time to answer a hook call.",
            buckets=(0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5),
            registry=registry,
        )
        self.incomplete = Counter(
            "cds_fetch_failures", "Searches that could not be had.", ["key"], registry=registry
        )
        self.up = Gauge("cds_up", "Whether a part answers now.", ["part"], registry=registry)
        self.faults = Counter(
            "cds_faults", "Times that a part stopped answering.", ["part"], registry=registry
        )
        self.spooled = Gauge(
            "cds_spooled_batches", "Records in Redis that wait for PostgreSQL.", registry=registry
        )
        for path in ("worker", "inline"):
            self.assessments.labels(path)

    def expect_cards(self, models: Iterable[str]) -> None:
        """A series must be seen at 0, or Prometheus misses its first card."""
        self.cards.labels(UNCHECKED_TOPIC, "unchecked")
        for model in models:
            for level in (*URGENCY, "unchecked"):
                self.cards.labels(model, level)

    def count_cards(self, response: bytes) -> None:
        for model, level in levels_in(response):
            self.cards.labels(model, level).inc()
