"""The shipped scrape config, rules and dashboard, in a real Prometheus."""

import contextlib
import itertools
import json
import math
import re
import subprocess
import urllib.parse
import urllib.request

import pytest
import yaml

from tests.support.daemon import Daemon, free_port, wait_until
from tests.support.mail import make_message, train
from tests.support.redis import Redis
from tests.support.requirements import PROJECT, need_program
from tests.support.smtp import send

PROMETHEUS = PROJECT / "conf" / "prometheus"
RULES = yaml.safe_load((PROMETHEUS / "nbmilter-alerts.yml").read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((PROJECT / "conf" / "grafana" / "nbmilter.json").read_text())
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def dashboard_queries():
    variables = {"$instance": ".+", "$__rate_interval": "1m", "$__range": "1h"}
    return [
        re.sub(r"\$\w+", lambda name: variables[name[0]], target["expr"])
        for panel in DASHBOARD["panels"]
        for target in panel["targets"]
    ]


def alert_queries():
    """An alert is empty while all is well, so take what each of its conditions compares."""
    return [
        re.fullmatch(r"(?s)(.*) [<>=]=? [\d.]+", condition)[1]
        for rule in RULES
        for condition in re.split(r"\sand\s", rule["expr"])
    ]


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("monitored")
    console = {"listen": f"127.0.0.1:{free_port()}", "url": "https://spam.example.org"}
    with Redis(folder) as redis:
        daemon = Daemon(folder, cluster={"url": redis.url}, console=console)
        with train(daemon):
            yield daemon


@pytest.fixture(scope="module")
def ask_prometheus(daemon):
    shipped = (PROMETHEUS / "prometheus.yml").read_text()
    config = daemon.folder / "prometheus.yml"
    config.write_text(
        shipped.replace("9725", str(daemon.ports["metrics"]))
        .replace("15s", "500ms")
        .replace("nbmilter-alerts.yml", str(PROMETHEUS / "nbmilter-alerts.yml"))
    )
    address = f"127.0.0.1:{free_port()}"

    def ask(route, **parameters):
        url = f"http://{address}/{route}?{urllib.parse.urlencode(parameters)}"
        with _direct.open(url, timeout=10) as page:
            return json.load(page)["data"]

    def has_scraped():
        with contextlib.suppress(OSError):
            return ask("api/v1/query", query="up == 1")["result"]

    command = [
        need_program("prometheus"),
        f"--config.file={config}",
        f"--storage.tsdb.path={daemon.folder / 'tsdb'}",
        f"--web.listen-address={address}",
    ]
    with subprocess.Popen(command) as process:
        try:
            wait_until(has_scraped, "the first scrape", 60)
            yield ask
        finally:
            process.kill()


def test_every_query_returns_numbers_under_traffic(daemon, ask_prometheus):
    def has_numbers(query):
        series = ask_prometheus("api/v1/query", query=query)["result"]
        return series and all(math.isfinite(float(each["value"][1])) for each in series)

    numbers, silent = itertools.count(1000), dashboard_queries() + alert_queries()

    def all_have_answered():
        for is_spam in (True, False):
            reply = send(daemon.ports["proxy"], make_message(next(numbers), is_spam))
            assert reply.startswith(b"250")
        silent[:] = [query for query in silent if not has_numbers(query)]
        return not silent

    try:
        wait_until(all_have_answered, "data")
    finally:
        assert silent == []


def test_every_rule_evaluates_and_none_is_raised_by_a_healthy_daemon(ask_prometheus):
    def states():
        rules = ask_prometheus("api/v1/rules")["groups"][0]["rules"]
        return [(rule["health"], rule["state"]) for rule in rules]

    wait_until(lambda: states() == [("ok", "inactive")] * len(RULES), "quiet rules")


def promtool(*arguments, stdin=""):
    command = [need_program("promtool"), *arguments]
    result = subprocess.run(command, input=stdin, capture_output=True, text=True)
    return result.returncode, result.stdout + result.stderr


def test_the_metrics_pass_promtool(daemon):
    assert promtool("check", "metrics", stdin=daemon.get("/metrics")) == (0, "")


def test_every_metric_is_documented(daemon):
    served = set(re.findall(r"(?m)^# TYPE (\w+)", daemon.get("/metrics")))
    table = (PROJECT / "docs" / "monitoring.md").read_text()
    assert served == set(re.findall(r"(?m)^\| `(nbmilter_\w+)", table))


def test_the_rule_cases_pass():
    status, output = promtool("test", "rules", PROMETHEUS / "nbmilter-alerts.test.yml")
    assert status == 0, output


def test_every_alert_has_a_case_and_a_section_in_the_runbook():
    alerts = {rule["alert"] for rule in RULES}
    cases = (PROMETHEUS / "nbmilter-alerts.test.yml").read_text()
    runbook = (PROJECT / "docs" / "monitoring.md").read_text()
    assert alerts == set(re.findall(r"alertname: (\w+)", cases))
    assert alerts == set(re.findall(r"(?m)^### (Nbmilter\w+)", runbook))
