"""A back-test needs no `fit` extra."""

import json
import subprocess

from tests.cds.backtesting.test_backtest import clinic
from tests.cds.fhir_files import ndjson, saved
from tests.support.deployment import CDS
from tests.system.test_without_fit_extra import _plain_install  # noqa: F401


def test_a_list_of_outcomes_and_a_report_need_no_extra(tmp_path):
    export = saved(tmp_path, ndjson(clinic()))

    def run(date, *options):
        listed = saved(tmp_path, f"patient,date,model\nfalse,{date},colorectal\n".encode(), "list.csv")
        command = [*CDS, "backtest", export, "--outcomes", listed, *options]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    done = run("2025-03-31", "--json", "-o", "report.html")
    assert (done.returncode, json.loads(done.stdout)["models"]["colorectal"]["outcome"]["lead_days"]) == (
        0,
        [30],
    )
    assert "not like 2024-12-31" in run("31/03/2025").stderr
