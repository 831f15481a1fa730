"""From an export to a live change, by the manual's own file and commands."""

import re
import shlex
from pathlib import Path

from tests.cds.fhir_files import ndjson, patient, result, run_cds

PAGE = (Path(__file__).parents[3] / "docs/backtest.md").read_text().partition("## Options")[0]


def test_a_threshold_and_a_wording_are_compared_and_promoted(
    tmp_path, monkeypatch, capsys, database_url, redis_url
):
    def run(line):
        status, out, err = run_cds(capsys, *shlex.split(line))
        assert not status, err
        return out

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CDS_DATABASE_URL", database_url)
    monkeypatch.setenv("CDS_REDIS_URL", redis_url)
    run("migrate")
    # 10.3 mg/dL is 2.57 mmol/L: above the site's limit, and not the shipped one.
    labs = [("17861-6", 10.3, "mg/dL"), ("1751-7", 4.0, "g/dL")]
    Path("export").mkdir()
    Path("export/all.ndjson").write_bytes(
        ndjson([patient("p"), *(result("p", *it, "2025-06-01T08:00:00Z") for it in labs)])
    )
    Path("ours.toml").write_text(re.search(r"```toml\n(.*?)```", PAGE, re.S)[1])
    report, compare, add, promote = re.findall(r"^cds (.*)", PAGE.replace("\\\n", ""), re.M)
    words = "Raised calcium 10.3 mg/dL: follow the calcium pathway."

    assert "10.3" not in run(report) + Path("backtest.html").read_text()
    assert "Cards gained: 1; lost: 0" in run(compare)
    assert words in Path("compared.html").read_text()
    report += " --overwrite"
    run(add)
    assert words not in run(report)
    run(promote)
    assert words in run(report)
    run("models rollback hypercalcaemia")
    assert words not in run(report)
