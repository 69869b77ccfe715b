"""`setup monitoring`: the dashboard, the alert rules and the scrape job, as files."""

from pathlib import Path

from nbmilter.config.values import TcpAddress
from nbmilter.errors import UserError
from nbmilter.setup.daemon import Settings
from nbmilter.setup.plan import Plan, Step, edits_for
from nbmilter.shipped import shipped_file

_FILES = ("grafana/nbmilter.json", "prometheus/nbmilter-alerts.yml", "prometheus/prometheus.yml")


def plan_monitoring(settings: Settings, folder: Path) -> Plan:
    address = settings.turn_on("metrics", 9725)
    if not isinstance(address, TcpAddress):
        raise UserError("Prometheus cannot scrape a Unix socket; give metrics.listen a HOST:PORT")
    dashboard, alerts, job = (shipped_file(f"conf/{name}") for name in _FILES)
    job_path = folder / "nbmilter-prometheus.yml"
    texts = {
        folder / dashboard.name: dashboard.read_text(),
        folder / alerts.name: alerts.read_text(),
        job_path: job.read_text().replace("127.0.0.1:9725", str(address)),
    }
    notes = [
        f"In prometheus.yml, add {folder / alerts.name} to rule_files, and the job in {job_path} "
        "to scrape_configs.",
        f"In Grafana, import {folder / dashboard.name}.",
    ]
    wanted = [("metrics", address)] if settings.changes else []
    return Plan([settings.step(wanted), Step(edits_for(texts))], notes)
