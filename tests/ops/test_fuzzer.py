"""The fuzzer, without the sanitizers."""

import shutil
import subprocess
import sys
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parents[2] / "scripts"
FAULTS = """
import os
from fuzz_tools import target
from o2flow.io.access import reading

@target
def raises(_):
    return lambda rng: 1 / 0

@target
def crashes(_):
    return lambda rng: os._exit(9)

@target
def hoards(_):
    def trial(rng):
        with reading("a file"):
            bytearray(2**30)
    return trial
"""


def test_it_finds_planted_faults_and_none_in_the_parsers(tmp_path):
    for name in "fuzz.py", "fuzz_tools.py", "fuzz_file_targets.py", "fuzz_text_targets.py":
        shutil.copy(SCRIPTS / name, tmp_path)
    (tmp_path / "fuzz_faulty_targets.py").write_text(FAULTS)
    sound = ["digit_file", "cluster_arrays", "record_header", "ini_file"]
    command = [sys.executable, tmp_path / "fuzz.py", "--no-sanitize", "--trials", "20", "raises", "crashes", "hoards"]

    result = subprocess.run(command + sound, capture_output=True, text=True)

    findings = {line.split(":")[0]: int(line.split()[-2]) for line in result.stdout.splitlines() if " taken, " in line}
    assert findings == {"raises": 20, "crashes": 3, "hoards": 20} | dict.fromkeys(sound, 0), result.stdout
    assert result.returncode == 1
    assert "scripts/fuzz.py crashes --first 2 --trials 1" in result.stdout
