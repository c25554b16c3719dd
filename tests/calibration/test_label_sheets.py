"""Saving a label keeps the labels that others saved meanwhile."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

from goldgate.calibration.label_files import read_sheet
from goldgate.calibration.labelling import LabelSheet


def test_rate_keeps_labels_saved_while_its_prompt_was_open(project):
    path = project.write("sheet.csv", "key,output,human\nk1,one,\nk2,two,\n")
    with project.start("calibrate", "sheet.csv", "--rate", stdin=subprocess.PIPE) as process:
        assert any("1 of 2" in line for line in process.stderr)
        project.write("sheet.csv", "key,output,human,second_rater\nk1,one,,fail\nk2,two,fail,pass\n")
        _, stderr = process.communicate("p\np\n", timeout=60)
    assert [(row["human"], row["second_rater"]) for row in read_sheet(path)] == [("pass", "fail"), ("fail", "pass")]
    assert "row `k2` was labelled or removed meanwhile" in stderr


def test_concurrent_dashboard_labels_are_all_saved(project):
    path, keys = project.directory / "calibrations/sheet.csv", [f"k{index}" for index in range(40)]

    def save_label(key):
        LabelSheet(path, keys, pairs=False, row=lambda key: {"key": key}).save_label(key, "pass")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(save_label, keys))
    assert sorted(row["key"] for row in read_sheet(path)) == sorted(keys)
