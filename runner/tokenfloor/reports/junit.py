"""Renders a report as JUnit XML: a test suite for each arm, and a test case for each conversation."""

import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from tokenfloor.core.results import Outcome
from tokenfloor.reports.contents import Report
from tokenfloor.reports.summary import gate_words
from tokenfloor.reports.wording import escape_controls, one_line

_TAGS = {"failed": "failure", "errored": "error", "ungraded": "skipped"}
_COUNTS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
_NOT_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")


def report_junit(report: Report) -> Iterator[str]:
    run, summary = report.run, report.run.summary
    root = Element("testsuites", name=_xml_safe(summary.run_id))
    suites = {}
    for arm in run.arms:
        name = _xml_safe(f"{summary.suite}.{arm}" if arm else summary.suite)
        suites[arm] = SubElement(root, "testsuite", name=name, timestamp=f"{summary.created_at:%Y-%m-%dT%H:%M:%S}")
        _add_properties(suites[arm], _scores(report, arm))
    for outcome in run.outcomes:
        _add_case(suites[outcome.arm], outcome, sum(run.spend[outcome.conversation].agent_seconds))
    _add_gate(root, report)
    for group in (root, *root):
        group.attrib |= {count: str(sum(1 for _ in group.iter(tag))) for count, tag in _COUNTS.items()}
        group.set("time", f"{sum(float(case.get('time', 0)) for case in group.iter('testcase')):.3f}")
    indent(root)
    yield from ('<?xml version="1.0" encoding="UTF-8"?>\n', tostring(root, encoding="unicode"), "\n")


def _add_case(suite: Element, outcome: Outcome, seconds: float) -> None:
    case = SubElement(suite, "testcase", classname=suite.attrib["name"], name=_xml_safe(outcome.conversation))
    if seconds:
        case.set("time", f"{seconds:.3f}")
    if found := outcome.evaluations:
        _add_properties(case, {f"evaluator.{key}": _figure(r.score, r.status) for key, r in found.results.items()})
    if tag := _TAGS.get(outcome.status):
        first = outcome.problems[0] if outcome.problems else outcome.status
        fault = SubElement(case, tag, message=_xml_safe(one_line(first.partition("\n")[0])))
        fault.text = _xml_safe("\n".join(outcome.problems))


def _scores(report: Report, arm: str | None) -> dict[str, str]:
    if (found := report.run.summary.evaluations) is None:
        return {}
    scores = {key: total.score for key, total in found.evaluators.items()}
    if arm:
        scores = {
            key: e.value for each in report.findings.arms if each.arm == arm for key, e in each.evaluators.items()
        }
    shown = {key: _figure(score, "no score") for key, score in scores.items()} | dict.fromkeys(found.dropped, "dropped")
    return {f"evaluator.{key}": value for key, value in shown.items()}


def _figure(score: float | None, otherwise: str) -> str:
    return otherwise if score is None else f"{score:.3f}"


def _add_properties(parent: Element, values: dict[str, str]) -> None:
    if values:
        SubElement(parent, "properties").extend(Element("property", name=name, value=v) for name, v in values.items())


def _add_gate(root: Element, report: Report) -> None:
    """Add a failing case for the gate if no other case shows that the run was cut short or failed."""
    summary = report.run.summary
    tag = "error" if summary.gate is None else None if summary.gate.passed else "failure"
    if tag and (summary.state != "finished" or root.find(f".//{tag}") is None):
        name = _xml_safe(summary.suite)
        case = SubElement(SubElement(root, "testsuite", name=f"{name} (gate)"), "testcase", classname=name, name="gate")
        SubElement(case, tag, message=_xml_safe(": ".join(gate_words(summary))))


def _xml_safe(text: str) -> str:
    """Escape the characters that XML cannot hold."""
    return _NOT_XML.sub(lambda found: ascii(found[0])[1:-1], "\n".join(map(escape_controls, text.splitlines())))
