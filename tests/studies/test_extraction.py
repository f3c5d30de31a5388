from dataclasses import replace

from rtfed.studies.extraction import extract
from rtfed.studies.registry import load_task

TASK = load_task("kbp")
SETTINGS = TASK.defaults(private=True)


def test_the_cache_serves_an_unchanged_patient_and_notices_files_settings_and_damage(tmp_path):
    record = TASK.demo(SETTINGS, 0)[0]
    loads = []
    counted = replace(record, load=lambda: loads.append(1) or record.load())

    def loads_for(record, settings=SETTINGS):
        loads.clear()
        assert len(extract(TASK, settings, [record], tmp_path).cases) == 1
        return len(loads)

    assert loads_for(counted) == 1
    assert loads_for(counted) == 0
    assert loads_for(counted, TASK.defaults(private=False)) == 0
    assert loads_for(replace(counted, stamp="rewritten")) == 1
    assert loads_for(counted, SETTINGS.model_copy(update={"organs": ("Larynx",)})) == 1
    for entry in tmp_path.iterdir():
        assert record.id.encode() not in entry.read_bytes() + entry.name.encode()
        entry.write_bytes(entry.read_bytes()[:-9])
    assert loads_for(counted) == 1
