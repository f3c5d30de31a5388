"""A site's report of a study shows single held-out patients, so it goes when one of them is excluded."""

import json
import shutil

from rtfed.privacy.release import Part
from rtfed.report.folder import METRICS_FILE, PAGE_FILE, write_output
from rtfed_client.home import SiteHome
from rtfed_client.offers import Offered


def withdraw_report(home: SiteHome, offered: Offered) -> None:
    """The scores and the models stay. They are of all the patients together."""
    out = offered.results_folder
    if not (out / METRICS_FILE).exists():
        return
    metrics = json.loads((out / METRICS_FILE).read_bytes())
    remaining = len(home.ledger.held_out(offered.terms.id) - home.ledger.excluded())
    if remaining < metrics["patients"][Part.HELD_OUT] and not metrics.get("report_withdrawn"):
        (out / PAGE_FILE).unlink(missing_ok=True)
        if (out / "tables").exists():
            shutil.rmtree(out / "tables")
        write_output(out / METRICS_FILE, json.dumps(metrics | {"report_withdrawn": True}, indent=2).encode())
