"""The command that the package installs, and `convert`."""

import json
import os
import signal
import struct
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import restride

COMMAND = [sys.executable, "-m", "restride"]
WEIGHT = "model.layers.0.mlp.down_proj.weight"


def model_in(folder, layers=1, size=128):
    folder.mkdir()
    config = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "dtype": "float32"}
    (folder / "config.json").write_text(json.dumps(config))
    weight = np.random.default_rng(0).standard_normal((size, size), np.float32)
    names = [WEIGHT.replace(".0.", f".{layer}.") for layer in range(layers)]
    save_file(dict.fromkeys(names, weight), folder / "model.safetensors")
    return folder


def test_convert_writes_and_reports_what_the_command_does(tmp_path):
    model = model_in(tmp_path / "model")
    options = {"group_size": 64, "exclude": "lm_head", "search": False}
    report = restride.convert(model, tmp_path / "ours", "int4", **options)
    words = [
        "convert",
        model,
        tmp_path / "theirs",
        "--to=int4",
        "--group-size=64",
        "--exclude=lm_head",
        "--no-search",
        "--json",
    ]
    assert report == json.loads(subprocess.check_output([*COMMAND, *words]))
    ours, theirs = (load_file(tmp_path / name / "model.safetensors") for name in ("ours", "theirs"))
    assert (ours[WEIGHT + "_packed"] == theirs[WEIGHT + "_packed"]).all()
    codes = restride.quantize(
        load_file(model / "model.safetensors")[WEIGHT], "int4", group=64
    ).codes
    assert codes.tobytes() == ours[WEIGHT + "_packed"].tobytes()


def test_convert_takes_a_mix_an_importance_matrix_and_an_engine(tmp_path):
    model, matrix = model_in(tmp_path / "model", layers=2, size=32), tmp_path / "matrix.dat"
    entries = [f"blk.{layer}.ffn_down.weight".encode() for layer in range(2)]
    entries = [struct.pack("<i21s2i32f", len(name), name, 1, 32, *range(32)) for name in entries]
    matrix.write_bytes(struct.pack("<i", 2) + b"".join(entries))
    options = {"mix": {"layers.1": "int8"}, "imatrix": matrix, "engine": "cpu:portable"}
    converted = restride.convert(model, tmp_path / "out", "int4-asym", **options)["converted"]
    said = [(tensor["to"], tensor["has_importance"]) for tensor in converted]
    assert said == [("int4-asym", True), ("int8", False)]
    with pytest.raises(ValueError, match="abacus"):
        restride.convert(model, tmp_path / "other", "int8", engine="abacus")


def test_convert_refuses_and_loses_nothing(tmp_path):
    model, out = model_in(tmp_path / "model"), tmp_path / "out"
    assert restride.convert(model, out, "int8", dry_run=True)["converted"] and not out.exists()
    restride.convert(str(model), str(out), to="int8")
    for kind, call in [
        (ValueError, lambda: restride.convert(model, out, "fp8")),
        (ValueError, lambda: restride.convert(model, out, "int9", force=True)),
        (OSError, lambda: restride.convert(tmp_path / "none", out, "fp8", force=True)),
        (TypeError, lambda: restride.convert(model, out, "fp8", overwrite=True)),
    ]:
        with pytest.raises(kind):
            call()
    assert load_file(out / "model.safetensors")[WEIGHT].dtype == np.int8


def signal_at_the_first_output(folder, process):
    while len(list(folder.iterdir())) < 2:
        pass
    os.kill(process, signal.SIGINT)


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a signal")
def test_ctrl_c_stops_a_conversion_and_leaves_nothing(tmp_path):
    model = model_in(tmp_path / "model", layers=24, size=2048)
    threading.Thread(
        target=signal_at_the_first_output, args=(tmp_path, os.getpid()), daemon=True
    ).start()
    with pytest.raises(KeyboardInterrupt):
        restride.convert(model, tmp_path / "out", "nvfp4")
    assert list(tmp_path.iterdir()) == [model]

    command = subprocess.Popen([*COMMAND, "convert", model, tmp_path / "out", "--to=nvfp4"])
    signal_at_the_first_output(tmp_path, command.pid)
    assert command.wait(30) == -signal.SIGINT
    assert list(tmp_path.iterdir()) == [model]


def test_convert_shows_its_progress_only_on_a_terminal(tmp_path):
    pty, model = pytest.importorskip("pty"), model_in(tmp_path / "model")
    program = [
        sys.executable,
        "-c",
        "import restride, sys; restride.convert(*sys.argv[1:], 'int8')",
        model,
    ]
    assert (
        subprocess.run([*program, tmp_path / "quiet"], check=True, capture_output=True).stderr
        == b""
    )
    screen, terminal = pty.openpty()
    subprocess.run(
        [*program, tmp_path / "shown"],
        check=True,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
    )
    os.set_blocking(screen, False)
    assert b"%" in os.read(screen, 4096)


def test_the_command_gives_its_status_and_doctor_starts_it_again(tmp_path):
    assert (
        subprocess.run([*COMMAND, "reorder", "none.npy", "out.npy"], capture_output=True).returncode
        == 2
    )
    script = Path(sys.executable).with_name("restride")
    command = [script] if script.exists() else COMMAND
    assert (
        subprocess.check_output([*command, "--version"], text=True)
        == f"restride {restride.__version__}\n"
    )
    no_drivers = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("OCL_", "VK_", "ZE"))
    }
    report = subprocess.run(
        [*command, "doctor"], capture_output=True, text=True, cwd=tmp_path, env=no_drivers
    )
    assert report.returncode == 0 and "cpu" in report.stdout, report.stdout
