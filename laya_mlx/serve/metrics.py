"""What `/metrics` reports. No label comes from a request, so their number is fixed."""

from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from ..types import Result

_SECONDS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "laya_requests", "Requests that have ended.", ["route", "status"], registry=registry
        )
        self.seconds = Histogram(
            "laya_request_seconds", "From arrival to reply.", ["route"], buckets=_SECONDS, registry=registry
        )
        self.decisions = Counter("laya_decisions", "States answered.", ["model"], registry=registry)
        self.answers = Counter("laya_answers", "Questions answered.", ["model"], registry=registry)
        self.passed_on = Counter(
            "laya_answers_passed_on", "Of those, by its fallback.", ["model"], registry=registry
        )
        self.tokens = Counter("laya_input_tokens", "Tokens read.", ["model"], registry=registry)
        self.in_flight = Gauge("laya_requests_in_flight", "Accepted and not yet answered.", registry=registry)
        self.ready = Gauge("laya_ready", "1 once the models are warm.", registry=registry)
        self._labelled = cache(lambda metric, *labels: metric.labels(*labels))  # finding one is the slow part

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._labelled(self.requests, route, status).inc()
        self._labelled(self.seconds, route).observe(seconds)

    def count_result(self, name: str, result: Result) -> None:
        """`name` is the model that was asked."""
        answers = result["answers"].values()
        self._labelled(self.decisions, name).inc()
        self._labelled(self.answers, name).inc(len(answers))
        self._labelled(self.passed_on, name).inc(sum(answer.get("model", name) != name for answer in answers))
        self._labelled(self.tokens, name).inc(result["usage"]["input_tokens"])
