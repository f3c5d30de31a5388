import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["simulate", "missing.toml"], "neither a study file nor a task"),
        (["simulate", "kbp", "--data", "nowhere"], "nowhere does not exist"),
        (["simulate", "kbp", "--data", "empty"], "no patients found"),
        (["simulate", "kbp", "--sites", "250"], "250 sites need at least 250 patients"),
        (["simulate", "kbp", "--arms", "privat"], "choose among"),
        (["simulate", "kbp", "--epsilon", "0"], "epsilon is 0"),
        (["simulate", "kbp", "--sweep", "1;2"], "--sweep"),
        (["simulate", "top.toml"], 'unknown key "epsilom". Did you mean "epsilon"?'),
        (["simulate", "inner.toml"], 'unknown key "modle". Did you mean "model"?'),
        (["simulate", "kbp", "--out", "real"], "would overwrite"),
        (["predict", "missing.rtfed", "empty", "--out", "out"], "missing.rtfed: No such file"),
    ],
)
def test_a_mistake_gets_one_clear_message(rtfed, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    for folder in ("empty", "real"):
        (tmp_path / folder).mkdir()
    (tmp_path / "real" / "model.rtfed").touch()
    (tmp_path / "top.toml").write_text('task = "kbp"\nepsilom = 2\n')
    (tmp_path / "inner.toml").write_text('task = "kbp"\n[settings]\nmodle = "paper"\n')
    result = rtfed(*arguments)
    assert (result.status, len(result.err.splitlines())) == (2, 1)
    assert message in result.err


def test_the_command_imports_nothing_heavy_to_show_its_help():
    script = "import sys, rtfed.cli; rtfed.cli.build_app(); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "torch", "flwr", "pandas", "matplotlib"} & set(modules)
