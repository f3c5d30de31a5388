"""A column that looks misread is told to the admin, and has no bearing on what the coordinator sees."""

from rtfed.studies.registry import changed, load_study


def test_approval_tells_the_admin_of_a_status_coded_1_and_2_and_does_not_fail_on_it(new_hospital, tmp_path):
    columns = {"dead": {"type": "yes-no", "outcome": True}}
    study, site = (
        changed(load_study("describe"), table={"columns": columns}, settings={"organs": []}),
        new_hospital("a"),
    )
    (table := tmp_path / "t.csv").write_text("id,dead\n" + "".join(f"P{n},{1 + n % 2}\n" for n in range(12)))
    site.command("add", study.cohort_name, table)
    approved = site.command("approve", site.offer(study).id, "--yes")
    assert approved.status == 0
    assert "Probably misread: t.csv: dead is coded 1 and 2" in approved.err
