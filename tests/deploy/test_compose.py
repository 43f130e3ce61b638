import re
import subprocess

import pytest
import yaml

from tests.deploy.stack import ALERTS, DASHBOARD, ROOT, SECRETS, compose_config, described, program
from tokenfloor_workers.process.worker import DRAIN_SECONDS


def test_the_file_is_valid_and_closed_by_default():
    services = described()["services"]
    published = {name: [port["host_ip"] for port in s["ports"]] for name, s in services.items() if "ports" in s}
    assert published == {"serve": ["127.0.0.1"], "grafana": ["127.0.0.1"]}
    assert all("healthcheck" in service for service in services.values() if "restart" in service)
    assert "container_name" not in services["worker"] and "TOKENFLOOR_TOKEN" not in services["worker"]["environment"]
    minutes, seconds = re.fullmatch(r"(\d+)m(\d+)s", services["worker"]["stop_grace_period"]).groups()
    assert int(minutes) * 60 + int(seconds) > DRAIN_SECONDS
    assert re.search(r"(?m)^USER [1-9]", (ROOT / "Dockerfile").read_text())


@pytest.mark.parametrize("name", SECRETS)
def test_no_secret_has_a_default(name):
    refused = compose_config(SECRETS | {name: ""})
    assert refused.returncode and name in refused.stderr


def test_grafana_is_given_the_data_source_that_its_dashboard_names():
    (source,) = yaml.safe_load((ROOT / "deploy/grafana/provisioning/datasources/prometheus.yml").read_text())[
        "datasources"
    ]
    assert {panel["datasource"]["uid"] for panel in DASHBOARD["panels"]} == {source["uid"]}


def test_the_alert_rules_pass_their_unit_tests():
    tests = ALERTS.with_suffix(".test.yml")
    checked = subprocess.run([program("promtool"), "test", "rules", tests], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr
    assert set(re.findall(r"- alert: (\w+)", ALERTS.read_text())) == set(
        re.findall(r"alertname: (\w+)", tests.read_text())
    )
