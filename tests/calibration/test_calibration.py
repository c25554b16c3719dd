"""Calibration statistics against published figures and reference libraries, and the label sheet workflow."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.inter_rater import cohens_kappa, to_table
from statsmodels.stats.proportion import proportion_confint

import goldgate
from goldgate.stats.agreement import compute_corrected_mean
from tests.support.project import get_shared_path, make_chat_response, make_numbered_cases


def write_ratings(project, **columns):
    rows = zip(*columns.values(), strict=True)
    return project.write(
        "ratings.jsonl", "".join(json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in rows)
    )


@pytest.mark.parametrize("seed", range(3))
def test_statistics_match_scipy_and_statsmodels(project, seed):
    rng = np.random.default_rng(seed)
    human = rng.integers(1, 6, 80)
    judge = np.clip(human + rng.integers(-2, 3, 80), 1, 5)
    calibration = goldgate.calibrate(
        write_ratings(project, human=human.tolist(), j=judge.tolist()), judge="j", pass_at=4
    )
    expected = [test(human, judge).statistic for test in (stats.pearsonr, stats.spearmanr, stats.kendalltau)]
    assert [calibration.pearson, calibration.spearman, calibration.kendall] == pytest.approx(expected)
    assert calibration.kappa == pytest.approx(
        cohens_kappa(to_table(np.column_stack([human >= 4, judge >= 4]))[0]).kappa
    )
    wilson = proportion_confint(np.sum((human >= 4) == (judge >= 4)), 80, method="wilson")
    assert calibration.intervals["agreement"] == pytest.approx(wilson)
    assert calibration.intervals["pearson"] == pytest.approx(
        tuple(stats.pearsonr(human, judge).confidence_interval()), abs=0.06
    )
    assert sum(count for _, _, count in calibration.confusion) == 80


@pytest.mark.parametrize(
    ("human", "judge", "exit_code"),
    [
        (["pass"] * 27 + ["fail"] * 3, ["pass"] * 30, 100),
        (["Yes", "NO"] * 15, [1, 0] * 15, 0),
        ([1, 0] * 15, [1, None] * 15, 100),
        ([1] * 30, [1] * 30, 101),
        ([1, 0] * 3, [1, 0] * 3, 101),
        ([1, "good"] * 15, [1, 0] * 15, 1),
        ([1, 5] * 15, [1, 5] * 15, 1),
    ],
)
@pytest.mark.slow
def test_exit_code_reflects_calibration_status(project, human, judge, exit_code):
    process = project.run_cli("calibrate", write_ratings(project, human=human, j=judge), "--judge", "j")
    assert (process.returncode, "Traceback" in process.stderr) == (exit_code, False)


def test_length_bias_is_detected_only_beyond_human_preference(project):
    rng = np.random.default_rng(0)
    words, human = rng.integers(1, 100, 200), rng.integers(1, 6, 200)
    texts, noise = ["word " * n for n in words], rng.integers(-1, 2, 200)
    for human_labels, expected in ((human, True), (human + words // 25, False)):
        path = write_ratings(project, human=human_labels.tolist(), j=(human + words // 25 + noise).tolist(), text=texts)
        biases = goldgate.calibrate(path, judge="j", pass_at=4, text="text").biases
        assert [(bias.trait, bias.found) for bias in biases] == [("length", expected)]


@pytest.mark.slow
def test_elitr_statistics_match_reference_values(project):
    path = get_shared_path("data/elitr/scores.csv")
    processes = [
        project.run_cli("calibrate", path, "--human", "human_expert", "--judge", judge, "--pass-at", 7, "--json")
        for judge in ("judge_gpt4", "judge_prometheus")
    ]
    good, poor = (json.loads(process.stdout) for process in processes)
    assert [process.returncode for process in processes] == [0, 100]
    assert (good["n"], round(good["pearson"], 3), round(good["agreement"], 3), round(poor["agreement"], 3)) == (
        390,
        0.82,
        0.836,
        0.526,
    )
    two_raters = goldgate.calibrate(
        path, human=["human_expert", "human_crowd"], judge="judge_gpt4", pass_at=7, text="response_chars"
    )
    assert (two_raters.between_raters > 0.8, [bias.trait for bias in two_raters.biases]) == (True, ["length"])


@pytest.mark.parametrize("name", ["judge_gpt4", "judge_prometheus"])
@pytest.mark.slow
def test_corrected_interval_covers_the_expert_mean(name):
    with get_shared_path("data/elitr/scores.csv").open() as file:
        human, judge = np.array([(row["human_expert"], row[name]) for row in csv.DictReader(file)], dtype=float).T
    rng, covered, widths = np.random.default_rng(0), 0, []
    for order in (rng.permutation(len(human)) for _ in range(1000)):
        labelled, unlabelled = order[:50], order[50:]
        _, low, high = compute_corrected_mean(human[labelled], judge[labelled], judge[unlabelled])
        covered += low <= human.mean() <= high
        widths.append((high - low) / np.ptp(stats.ttest_1samp(human[labelled], 0).confidence_interval()))
    assert (covered >= 930, np.mean(widths) < (0.8 if name == "judge_gpt4" else 1.02)) == (True, True)


@pytest.mark.parametrize(
    ("judge", "subset", "published"),
    [
        ("gpt4", "natural", (95.5, 95.0)),
        ("chatgpt", "natural", (81.5, 71.0)),
        ("falcon", "natural", (74.0, 52.0)),
        ("gpt4", "neighbor", (78.7, 93.3)),
        ("chatgpt", "neighbor", (19.4, 71.6)),
    ],
)
def test_llmbar_statistics_match_published_values(judge, subset, published):
    path, texts = get_shared_path("data/llmbar/pairs.jsonl"), ["output_1", "output_2"]
    calibration = goldgate.calibrate(path, judge=f"judges.{judge}", where={"subset": subset}, text=texts)
    assert (round(calibration.agreement * 100, 1), round(calibration.consistency * 100, 1)) == published
    assert calibration.biases[0].trait == "first position"
    assert calibration.biases[0].found or judge != "falcon"


@pytest.mark.slow
def test_unusable_judge_blocks_the_gate_until_recalibrated(project, server):
    def is_good(text):
        return int(text.split("case ")[1].split()[0]) % 4 > 0

    def write_suite(criteria):
        check = {"type": "judge", "value": {"criteria": criteria, "scale": "pass-fail"}, "provider": server.model()}
        project.write_suite(tests=make_numbered_cases(100), checks=[check])

    def get_calibration_status():
        return next(goldgate.load().results()).verdict.scores[0].standing

    server.reply = lambda request: make_chat_response(
        json.dumps({"score": "pass" if b"lenient" in request.body or is_good(request.prompt) else "fail"})
    )
    write_suite("Be lenient.")
    project.run(tags=["baseline"])
    assert (get_calibration_status(), "uncalibrated" in project.run_cli("show").stdout) == ("uncalibrated", True)
    assert project.run_cli("calibrate", "sheet.csv", "--draw").returncode == 0
    with Path("sheet.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert (len(rows), list(rows[0])) == (40, ["key", "id", "input", "expected", "output", "human"])
    keystrokes = "".join("p\n" if is_good(row["output"]) else "f\n" for row in rows)
    assert project.run_cli("calibrate", "sheet.csv", "--rate", input=keystrokes[:10] + "q\n").returncode == 101
    assert project.run_cli("calibrate", "sheet.csv", "--rate", input=keystrokes[10:]).returncode == 100
    assert project.run_cli("calibrate", "sheet.csv", "--draw").returncode == 1
    comparison = goldgate.gate()
    assert (comparison.verdict, "unusable" in comparison.reasons[0].message, get_calibration_status()) == (
        "inconclusive",
        True,
        "unusable",
    )

    write_suite("Be exact.")
    goldgate.rescore("baseline", tags=["baseline"])
    recalibration = goldgate.calibrate("sheet.csv")
    assert (recalibration.usable, recalibration.corrected.mean) == (True, pytest.approx(0.75, abs=0.1))
    assert (goldgate.gate().verdict, get_calibration_status()) == ("pass", "calibrated")


def test_sheet_accepts_labels_on_the_rubric_scale(project, server):
    def get_rating(text):
        return 1 + int(text.split("case ")[1].split()[0]) % 5

    server.reply = lambda request: make_chat_response(json.dumps({"score": get_rating(request.prompt)}))
    project.run_results(
        tests=make_numbered_cases(30), checks=[{"type": "judge", "value": "fluency", "provider": server.model()}]
    )
    goldgate.draw_for_rating("sheet.csv")
    header, *rows = Path("sheet.csv").read_text(encoding="utf-8-sig").splitlines()
    project.write("sheet.csv", "\n".join([header, *(f"{row}{max(2, get_rating(row.split(',')[2]))}" for row in rows)]))
    calibration = goldgate.calibrate("sheet.csv", scale=(1, 5), pass_at=4)
    assert (calibration.usable, calibration.exact, calibration.within_one) == (True, 0.8, 1)
    for options, message in (({}, "--scale"), ({"scale": (1, 5), "pass_at": 3}, "not the rubric's")):
        with pytest.raises(goldgate.SuiteError, match=message):
            goldgate.calibrate("sheet.csv", **options)


def test_spreadsheet_number_formats_and_delimiters_are_parsed(project):
    project.write("r.csv", "Review\n\nModel;Human;Judge\nSmall.;7,5;7.5E+00\nsmall;2;3\nsmall;9;n/a\nlarge;1;9\n")
    calibration = goldgate.calibrate("r.csv", judge="judge", pass_at=7, where={"model": "small"})
    assert "Specify the judge's column" in project.run_cli("calibrate", "r.csv").stderr
    assert (calibration.confusion, calibration.no_verdict) == ([(2, 3, 1), (7.5, 7.5, 1), (9, None, 1)], 1)
