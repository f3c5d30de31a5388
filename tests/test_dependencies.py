"""What rtfed asks of its libraries. `make test-lowest` runs the whole suite on the oldest that it allows."""

import ast
import re
import subprocess
import sys
import tomllib
from importlib import import_module
from pathlib import Path

from packaging.requirements import Requirement

PACKAGES = "rtfed", "rtfed_client", "rtfed_server", "rtfed_sim"

AFTER_SQLITE_3_34 = {
    "an upsert without a target (3.35)": r"ON\s+CONFLICT\s+DO\s+UPDATE",
    "several upserts (3.35)": r"ON\s+CONFLICT[^;]*\bDO\b[^;]*ON\s+CONFLICT",
    "RETURNING (3.35)": r"\bRETURNING\b",
    "DROP COLUMN (3.35)": r"ALTER\s+TABLE\s+\S+\s+DROP\b",
    "MATERIALIZED (3.35)": r"\bMATERIALIZED\b",
    "mathematics (3.35)": r"\b(ceil|ceiling|floor|exp|ln|log|log2|log10|pow|power|sqrt|mod|sign|trunc)\(",
    "STRICT (3.37)": r"(\)|ROWID\s*,)\s*STRICT\b",
    "table_list (3.37)": r"table_list\b",
    "JSON, which builds could leave out (3.38)": r"->|\bjsonb?(_\w+)?\(",
    "RIGHT and FULL JOIN (3.39)": r"\b(RIGHT|FULL)\s+(OUTER\s+)?JOIN\b",
    "DISTINCT FROM (3.39)": r"\bDISTINCT\s+FROM\b",
    "functions (3.38 to 3.48)": r"\b(format|unixepoch|unhex|octet_length|timediff|concat|concat_ws|string_agg|if)\(",
}

WITHOUT_NETWORK = """
import importlib, pkgutil, sys

attempts = []

def stop(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg") or event.startswith("socket.get"):
        if event != "socket.gethostname":
            attempts.append((event, arguments))
            raise OSError("This test has no network.")

sys.addaudithook(stop)
for package in map(importlib.import_module, sys.argv[2:]):
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)

from pathlib import Path
from rtfed import read_patient
from rtfed.phantoms.dicom import write_dicom
from rtfed.phantoms.thorax import make_thorax

write_dicom(make_thorax(0, 0), Path(sys.argv[1]))
assert read_patient(sys.argv[1]).imaging.dose is not None
assert not attempts, attempts
"""


def statements():
    """Each SQL file, and each text in the code that has a statement's keyword."""
    for folder in (Path(import_module(package).__file__).parent for package in PACKAGES):
        yield from ((file.name, re.sub("--.*", "", file.read_text())) for file in folder.rglob("*.sql"))
        for file in folder.rglob("*.py"):
            for node in ast.walk(ast.parse(file.read_bytes())):
                text = node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""
                if re.search(r"\b(SELECT|INSERT|UPDATE|DELETE|CREATE|ALTER|PRAGMA|FROM|WHERE|RETURNING)\b", text):
                    yield f"{file.name}:{node.lineno}", text


def test_no_statement_has_syntax_that_is_known_to_need_more_than_sqlite_3_34():
    found = list(statements())
    assert any(where.startswith("ledger") for where, _ in found)
    later = AFTER_SQLITE_3_34.items()
    assert [(where, what) for where, sql in found for what, form in later if re.search(form, sql, re.I)] == []


def test_importing_every_module_and_reading_dicom_opens_no_connection(tmp_path):
    subprocess.run([sys.executable, "-c", WITHOUT_NETWORK, tmp_path, *PACKAGES], check=True)


def test_the_pydicom_that_downloads_files_when_it_is_imported_is_not_allowed():
    project = tomllib.loads(Path(__file__).parents[1].joinpath("pyproject.toml").read_text())["project"]
    (pydicom,) = (one for one in map(Requirement, project["dependencies"]) if one.name == "pydicom")
    assert "3.0.0" not in pydicom.specifier
