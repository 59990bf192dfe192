"""The Grafana dashboard, the Prometheus rules and the engine page read only metrics and labels that exist."""

import json
import re
from pathlib import Path

import prometheus_client
import promql_parser
import pytest
import yaml

from headstart.infra.process import gpu, metrics
from headstart.infra.store.base import Publication
from headstart.schemas.errors import HeadstartError

ROOT = Path(__file__).parents[3]
FOLDER = ROOT / "infra" / "deploy" / "monitoring"
# Prometheus adds these, and the metric `up`.
TARGET_LABELS = {"job", "instance"}
SUFFIXES = {"counter": ["_total"], "gauge": [""], "summary": ["_sum", "_count"]}
SUFFIXES["histogram"] = [*SUFFIXES["summary"], "_bucket"]
VALUES = {
    "code": {kind.code for kind in (HeadstartError, *HeadstartError.__subclasses__())},
    "path": {"fast", "standing", "resume", "cold"},
    "fired": {"true", "false"},
    "outcome": {"abandoned", "skipped", *(each.name.lower() for each in Publication)},
}


def exported():
    """Gives the labels of each series by its name, also of those that have had no sample yet."""
    found = {"up": set(), "process_start_time_seconds": set()}
    found |= {f"headstart_gpu_{name}": {"gpu"} for name in gpu.GAUGES}
    for metric in vars(metrics).values():
        if isinstance(metric, prometheus_client.metrics.MetricWrapperBase):
            (family,) = metric.describe()
            for suffix in SUFFIXES[family.type]:
                found[family.name + suffix] = {*metric._labelnames, *(["le"] if suffix == "_bucket" else [])}
    return found


def selectors(node):
    if isinstance(node, promql_parser.VectorSelector):
        yield node
    for part in ("expr", "lhs", "rhs", "vector_selector", "args"):
        inner = getattr(node, part, [])
        for child in inner if isinstance(inner, list) else [inner]:
            yield from selectors(child)


def check(query, text=""):
    """`text` is a legend or a summary, which may name labels too."""
    known, labels = exported(), set(TARGET_LABELS)
    found = list(selectors(promql_parser.parse(query.replace("$__rate_interval", "5m"))))
    assert found
    for selector in found:
        assert selector.name in known
        labels |= known[selector.name]
        for matcher in selector.matchers.matchers:
            if matcher.name not in TARGET_LABELS:
                assert matcher.name in known[selector.name]
                assert set(matcher.value.split("|")) <= VALUES[matcher.name]
    assert set(re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))) <= labels
    assert set(re.findall(r"\{\{ ?(?:\$labels\.)?(\w+)", text)) <= labels


def test_the_prometheus_rules():
    (group,) = yaml.safe_load((FOLDER / "prometheus-rules.yaml").read_text())["groups"]
    assert len({rule["alert"] for rule in group["rules"]}) == len(group["rules"]) > 10
    for rule in group["rules"]:
        check(rule["expr"], rule["annotations"]["summary"])


def test_the_grafana_dashboard():
    panels = json.loads((FOLDER / "grafana-dashboard.json").read_text())["panels"]
    assert len({panel["id"] for panel in panels}) == len(panels) > 10
    for target in (target for panel in panels for target in panel["targets"]):
        check(target["expr"], target["legendFormat"])


def test_the_engine_page():
    names = set(re.findall(r"headstart_\w+", (ROOT / "query_gateway" / "dashboard" / "engine.js").read_text()))
    assert set() < names <= exported().keys()


@pytest.mark.parametrize(
    "query",
    [
        "1 + rate(headstart_tokens[5m])",
        'headstart_sessions{path="fast"}',
        'headstart_refusals_total{code="overlaoded"}',
        "sum by (code) (headstart_tokens_total)",
    ],
)
def test_a_misspelt_query_would_be_found(query):
    with pytest.raises(AssertionError):
        check(query)
