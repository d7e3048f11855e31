import csv
import json
import re
import subprocess
import sys
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from simulated import simulate, write_run

from noisepose.cli.main import main
from noisepose.errors import InputError
from noisepose.evaluation.scores import Score
from noisepose.study.claims import CLAIMS, judge, published_curves
from noisepose.study.comparisons import control_of, winners
from noisepose.study.contrasts import TRAINING_LUCK, Support, combine
from noisepose.study.figures import compare, figure, figures_for
from noisepose.study.record import Record
from noisepose.study.report import write_report
from noisepose.study.results import Results, cautions, missing
from noisepose.study.rows import PRINTED_SIGMAS, PUBLISHED, SIGMAS, TABLE_BLOCKS, TABLE_ROWS, Row
from noisepose.study.table import TableCell, table1_latex, tabulate

HOLDS, FAILS, OPEN = Support


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def results_of(**options):
    record, predictions = simulate(**options)
    return Results(record, predictions.get)


def verdicts_in(page):
    return re.findall(r'<summary><span class="verdict \w+">([^<]+)', page)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    with pytest.MonkeyPatch.context() as patch:  # spares flushing 850 artefacts to the disk
        patch.setattr(Results, "open", lambda folder: results_of(people=40))
        write_report(folder)
    return folder


def test_rows_follow_the_published_table():
    assert TABLE_ROWS[5] == Row("6", "g-div", "g-div", 0, True, "ffdnet", 0.3)
    assert TABLE_ROWS[23] == Row("24", "g-id", None, 0, False, "bm3d", 0.3)
    assert TABLE_ROWS[36] == Row("37", "g-div", "g-id", 0.5)
    assert tuple(float(f"{0.05 * step:.2f}") for step in range(17)) == SIGMAS


def test_a_whole_run_has_every_cell_and_figure(whole):
    scores = read_csv(whole / "scores.csv")
    assert list(scores[0])[:7] == ["setup", "noise", "sigma", "score", "low", "high", "people"]
    assert len(scores) == 50 * 17 and len(read_csv(whole / "joints.csv")) == 50 * 17 * 14
    assert all(float(s["low"]) <= float(s["score"]) <= float(s["high"]) for s in scores)
    names = ["fig3a", "fig3b", "fig3c", "fig4", "fig5", "control"]
    expected = {f"{name}.{kind}" for name in names for kind in ("pdf", "png")}
    assert {path.name for path in whole.glob("figures/[!.]*")} == expected
    page = (whole / "report.html").read_text("utf-8")
    assert "Partial" not in page and len(verdicts_in(page)) == 8
    assert page.count('class="block"') == 4 + 6 + 2  # the best rows, Table I, HRNet
    assert not re.search(r'(src|href)="(?!data:|#)|<script|url\(', page)


def test_table1_is_laid_out_as_published_and_holds_the_measured_scores(whole):
    published = read_csv(files("noisepose.study") / "published.csv")
    table = read_csv(whole / "table1.csv")
    assert [list(line.items())[:6] for line in table] == [list(p.items())[:6] for p in published]
    assert list(table[0]) == list(published[0])
    record, predictions = simulate(people=40)
    errors = predictions[record.keys["37"][8]].joints - record.test.joints
    by_hand = 100 * np.delete(np.linalg.norm(errors, axis=2) <= 10, [6, 7], axis=1).mean()
    assert table[36]["0.40"] == f"{by_hand:.1f}"


def test_the_report_does_not_import_torch():
    modules = "noisepose.study.report, noisepose.evaluation.outside"
    code = f"import sys, {modules}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_partial_report_says_what_is_missing_and_drops_stale_figures(tmp_path):
    record = write_run(tmp_path, rows=["14"], sigmas=[0.12, 0.4], failures={"row-3": "Out of luck"})
    (tmp_path / "figures").mkdir()
    (tmp_path / "figures" / "fig5.pdf").write_text("mine")
    page = write_report(tmp_path).read_text("utf-8")
    assert "1 of Table I&#39;s 782 cells" in page and "Out of luck" in page
    assert "Rows not measured: 1 to 13, 15 to 46" in page
    assert verdicts_in(page) == ["cannot tell"] * 8
    assert [line["sigma"] for line in read_csv(tmp_path / "scores.csv")] == ["0.12", "0.4"]
    assert [bool(line["0.40"]) for line in read_csv(tmp_path / "table1.csv")].count(True) == 1
    assert (tmp_path / "figures" / "fig3c.pdf").exists()

    replace(record, keys={name: ["new"] * 18 for name in record.keys}).save(tmp_path)
    assert "Nothing has been measured" in write_report(tmp_path).read_text("utf-8")
    assert read_csv(tmp_path / "scores.csv") == []
    assert [path.name for path in tmp_path.glob("figures/[!.]*")] == ["fig5.pdf"]


def test_a_truncated_cell_counts_as_missing(tmp_path):
    record = write_run(tmp_path, rows=["1", "2"], sigmas=[0, 0.4])
    [file] = (tmp_path / "artefacts" / "predictions" / record.keys["2"][0]).glob("*.safetensors")
    file.write_bytes(file.read_bytes()[:100])
    assert missing(Results.open(tmp_path))[-1] == "Rows with further gaps: 2."


def test_users_text_stays_text(tmp_path):
    name = r"=<i>$\bad_{$ & 5%"
    extra = Row(name, test_noise="/home/ann/noise.py:Shot", denoiser="/home/ann/f.py:median")
    texts = {
        "profile": name,
        "data": {"Data": name},
        "departures": [name],
        "failures": {name: name},
    }
    write_run(tmp_path, rows=["1"], sigmas=[0], extra=[extra], settings={name: [name]}, **texts)
    with matplotlib.rc_context({"text.usetex": True}):
        page = write_report(tmp_path).read_text("utf-8")
    assert "<i>" not in page and "&lt;i&gt;" in page and "/home/ann" not in page
    line = read_csv(tmp_path / "scores.csv")[-1]
    assert (line["setup"], line["noise"]) == (f"'{name}", "noise.py:Shot")
    assert r"\$\textbackslash{}bad\_\{\$ \& 5\%" in (tmp_path / "table1.tex").read_text()
    assert (tmp_path / "figures" / "extra.pdf").exists()
    assert len(read_csv(tmp_path / "table1.csv")) == 46


def test_extra_rows_meet_the_control_of_their_noise_and_all_are_drawn():
    extra = [Row(f"_{number}", "g-id") for number in range(7)] + [Row("mine")]
    results = results_of(rows=["1", "16"], sigmas=[0.4], extra=extra)
    (_, under_id), (_, under_div) = tabulate(results, {"": extra})
    assert (under_id[0].row.name, under_div[0].row.name) == ("16", "1")
    gap = results.curves["_0"][0.4] - results.curves["16"][0.4]
    assert under_id[1].cells[0].gap.interval == gap.interval
    legends = [axes.get_legend().get_texts() for axes in figure(results, "extra").axes]
    drawn = {text.get_text().split(":")[0] for legend in legends for text in legend}
    assert drawn == {"1", "16", "Floor", *(row.name for row in extra)}


def test_a_figure_draws_the_scores_and_names_the_placement():
    results = results_of(rows=["1", "9", "12"], sigmas=[0, 0.4])
    assert [spec.name for spec in figures_for(list(results.rows.values()))] == ["fig3a", "fig3b"]
    [axes] = figure(results, "fig3b").axes
    _, solid, dashed, floor = axes.lines
    assert list(dashed.get_ydata()) == [score.value for score in results.curves["12"].values()]
    assert (solid.get_linestyle(), dashed.get_linestyle()) == ("-", "--")
    assert floor.get_ydata()[0] == results.floor.value
    assert axes.get_legend().get_texts()[2].get_text() == "12: BM3D 0.3, clean-den. (frame)"
    with pytest.raises(InputError, match="not been measured"):
        figure(results, "fig5")


@pytest.mark.parametrize(
    ("draws", "standing", "clear"),
    [
        ([50, 49, 51], "better", False),
        ([49.97, 49.9, 49.99], "better", False),
        ([52, 51, 53], "better", True),
        ([49, 47, 51], "worse", False),
        ([48, 47, 49], "worse", True),
    ],
)
def test_a_cell_is_coloured_by_its_printed_value(draws, standing, clear):
    cell = TableCell(Score(np.array(draws, float)), Score(np.full(3, 50.0)), collapsed=False)
    assert (cell.standing, cell.clear) == (standing, clear)


def test_collapsed_and_blind_rows_are_flagged():
    record, predictions = simulate(rows=["1", "2", "3"], sigmas=[0, 0.4])
    predictions[record.keys["1"][8]].confidence[:] = 1e-4
    predictions[record.keys["2"][0]].joints[:] = np.nan
    results = Results(record, predictions.get)
    assert results.collapsed == {("1", 0.4), ("2", 0)}
    assert results.curves["2"][0].value == 0
    blind, collapsed = cautions(results)
    assert "the image: 2." in blind and "row 1 at sigma 0.4; row 2 at sigma 0." in collapsed
    assert r"0.0\dag" in table1_latex(results) and "A dagger marks" in table1_latex(results)


@pytest.mark.parametrize(
    ("people", "verdict"), [(5, "cannot tell"), (40, "reproduced at this scale")]
)
def test_a_handful_of_frames_decides_nothing(tmp_path, monkeypatch, people, verdict):
    monkeypatch.setattr("noisepose.study.report.figures_for", lambda rows: [])
    write_run(tmp_path, rows=["1", "16"], sigmas=[0, 0.1, 0.3], people=people)
    assert verdicts_in(write_report(tmp_path).read_text("utf-8"))[0] == verdict


def with_hrnet():
    curves = dict(published_curves())
    return curves | {f"hrnet-{row}": curves[row] for row in ("1", "11", "14")}


def test_the_published_table_bears_out_the_claims():
    found = [judge(claim, published_curves()).verdict for claim in CLAIMS]
    assert found == [HOLDS] * 6 + [OPEN, HOLDS]
    assert judge(CLAIMS[6], with_hrnet()).verdict == HOLDS


@pytest.mark.parametrize(
    ("number", "swaps"),
    [
        (1, {"1": "14"}),
        (2, {"2": "4", "4": "2"}),
        (2, {"control": "14"}),  # BM3D's gain is all placement
        (3, {"8": "2", "2": "8"}),
        (3, {"control": "14"}),
        (4, {"7": "13", "4": "10", "13": "7", "10": "4"}),
        (5, {"14": "15"}),
        (5, {"15": "14"}),
        (6, {str(row): "14" for row in range(31, 39)}),
        (7, {"hrnet-1": "14"}),
        (8, {"1": "4"}),
    ],
)
def test_every_claim_can_fail(number, swaps):
    curves = with_hrnet()
    swapped = curves | {row: curves[other] for row, other in swaps.items()}
    assert judge(CLAIMS[number - 1], swapped).verdict == FAILS


def test_a_wide_interval_or_a_missing_cell_leaves_a_claim_open():
    curves = with_hrnet()
    unsure = {0.0: Score(PUBLISHED["14"][0] + np.array([0.0, -3, 3]))}
    assert judge(CLAIMS[4], curves | {"14": unsure}).verdict == OPEN
    del curves["8"][0.8]
    assert judge(CLAIMS[2], curves).verdict == OPEN


def exact(values):
    return {sigma: Score(np.array([float(values(sigma))])) for sigma in PRINTED_SIGMAS}


def test_curves_that_never_turn_decide_nothing():
    def turn(ffdnet, bm3d):
        gains = {"7": ffdnet, "13": bm3d}
        curves = {row: exact(lambda s, at=at: 51 if s <= at else 49) for row, at in gains.items()}
        curves |= dict.fromkeys(("4", "10"), exact(lambda s: 50))
        return judge(CLAIMS[3], curves).findings[2].verdict

    assert [turn(1, 1), turn(-1, -1), turn(1, 0.4), turn(0.4, 1)] == [OPEN, OPEN, HOLDS, FAILS]


def test_a_network_that_is_only_weaker_behaves_alike():
    curves = dict(published_curves())
    for row in ("1", "11", "14"):
        curves[f"hrnet-{row}"] = {sigma: score * 0.7 for sigma, score in curves[row].items()}
    assert judge(CLAIMS[6], curves).verdict == HOLDS


def test_the_largest_setting_is_judged_beyond_itself():
    curves = dict(published_curves()) | {"10": exact(lambda s: 20 if s < 0.75 else 60)}
    assert judge(CLAIMS[1], curves).findings[3].verdict == HOLDS


def test_a_gap_within_the_luck_of_training_decides_nothing():
    def keeps(gap):
        scores = {"1": 76, "14": 76 + gap}
        curves = {row: {0.0: Score(np.full(1001, float(score)))} for row, score in scores.items()}
        return judge(CLAIMS[4], curves).findings[0].verdict

    assert [keeps(gap) for gap in (-4, -2.4, 0, 2)] == [FAILS, OPEN, OPEN, HOLDS]


def test_the_luck_of_training_is_that_of_the_stored_seeds():
    answers = pd.read_csv(Path(__file__).parents[1] / "nbs/results/answers.csv")
    seeds = answers[answers.question == "seeds"]
    variances = seeds.groupby([seeds.row.str.partition(",")[0], "column"]).score.var()
    assert round(variances.mean() ** 0.5, 1) == TRAINING_LUCK["small"]


def test_each_row_meets_its_own_control():
    extra = [
        Row("shot", "shot"),
        Row("shot-blur", "shot", denoiser="blur"),
        Row("jpeg-blur", "jpeg", denoiser="blur"),
        Row("self-tuned", denoiser="bm3d"),
        Row("net", network="a.py:net"),
        Row("net-noisy", network="a.py:net", train_noise="g-div", noisy_share=1),
    ]
    results = results_of(sigmas=[0.4], extra=extra, people=5)
    rows = list(results.rows.values())
    found = {row.name: getattr(control_of(row, rows), "name", None) for row in rows}
    expected = {"1": "1", "7": "1", "12": "control", "24": None, "37": "1", "45": "16"}
    expected |= {"hrnet-14": "hrnet-1", "hrnet-11": None, "shot-blur": "shot", "jpeg-blur": None}
    assert (
        expected | {"self-tuned": "control", "net": "1", "net-noisy": "net"}
    ).items() <= found.items()
    lines = {line.row.name: line for _, lines in tabulate(results, TABLE_BLOCKS) for line in lines}
    gap = results.curves["12"][0.4] - results.curves["control"][0.4]
    assert lines["12"].cells[0].gap.interval == gap.interval and not lines["24"].cells[0].standing


def test_the_best_row_is_sought_among_those_on_equal_terms():
    results = results_of(rows=["1", "4", "7", "8", "12", "control", "hrnet-14"], sigmas=[0.4])
    [on_crop], [on_frame] = (winners(results)[f"G-div on the {at}"] for at in ("crop", "frame"))
    assert on_frame.score.value > on_crop.score.value
    assert [on_crop.row.name, on_crop.control.name, on_crop.runner_up.name] == ["7", "1", "4"]
    assert (on_frame.row.name, on_frame.control.name) == ("12", "control")
    lead = results.curves["7"][0.4] - results.curves["4"][0.4]
    assert on_crop.lead.interval == lead.interval


@pytest.mark.parametrize("others", [["37"], ["37", "45", "29"], ["2", "31"], ["5", "34", "42"]])
def test_no_two_rows_have_the_same_name_in_a_legend(others):
    results = results_of(rows=["14", *others], sigmas=[0], people=5)
    *texts, _ = compare(results, ["14", *others]).axes[0].get_legend().get_texts()
    words = {text.get_text().partition(": ")[2] for text in texts}
    assert len(words) == len(texts) and "…" not in "".join(words)


def test_training_sets_are_not_named_as_the_test_people():
    several = {"Data": "photos: LSP + MPII"}
    assert "MPII" not in results_of(rows=[], data=several).basis
    assert (
        "people (photos/lsp)"
        in results_of(rows=[], data=several | {"Test data": "photos/lsp"}).basis
    )


def test_most_means_more_than_half():
    assert combine([HOLDS, HOLDS, FAILS], most=True) == HOLDS
    assert combine([HOLDS, OPEN, FAILS], most=True) == OPEN
    assert combine([HOLDS, HOLDS, FAILS, FAILS], most=True) == FAILS


def test_the_record_comes_back_whole(tmp_path):
    record = write_run(tmp_path / "new", rows=[], people=3)
    loaded = Record.load(tmp_path / "new")
    arrays = {"test": None, "floor": None}
    assert vars(loaded) | arrays == vars(record) | arrays
    assert loaded.test.skeleton == record.test.skeleton
    assert np.array_equal(loaded.test.joints, record.test.joints)
    assert np.array_equal(loaded.floor, record.floor)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2, "rows": None}, "Upgrade noisepose"),
        ({"floor": [1]}, "damaged"),
        ({"keys": {}}, "damaged"),
        ({"test": []}, "damaged"),
    ],
)
def test_a_folder_without_a_sound_record_is_refused(tmp_path, change, message):
    with pytest.raises(InputError, match="not the folder of a study"):
        write_report(tmp_path)
    write_run(tmp_path, rows=[], people=3)
    path = tmp_path / "study.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=message):
        write_report(tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["study.json"]


def test_the_record_keeps_a_mirror_that_the_names_do_not_give(tmp_path):
    record, _ = simulate(rows=["1"], sigmas=[0])
    skeleton = replace(record.test.skeleton, twins=tuple(range(15, -1, -1)))
    replace(record, test=replace(record.test, skeleton=skeleton)).save(tmp_path)
    assert Record.load(tmp_path).test.skeleton == skeleton


def test_no_two_compared_rows_look_alike():
    names = list("12345678")
    record, predictions = simulate(rows=names, sigmas=[0])
    results = Results(record, predictions.get)
    assert len({line.get_marker() for line in compare(results, names[:7]).axes[0].lines[:7]}) == 7
    with pytest.raises(InputError, match="from 1 to 7 rows"):
        compare(results, names)


def test_a_shared_study_gives_the_same_tables_without_labels_or_paths(tmp_path):
    run, copy = tmp_path / "run", tmp_path / "copy"
    write_run(run, rows=["1", "14"], sigmas=[0, 0.4])
    record = Record.load(run)
    mine = {"ffdnet.weights": "/private/ffdnet.pth"}
    replace(record, settings=record.settings | mine, failures={"row-9": "/private/x"}).save(run)
    assert main(["report", str(run), "--share", str(copy)]) == 0
    for folder in (run, copy):
        write_report(folder)
    for name in ("scores.csv", "joints.csv", "table1.tex"):
        assert (copy / name).read_bytes() == (run / name).read_bytes()
    shared = Results.open(copy)
    assert shared.floor.interval == Results.open(run).floor.interval
    assert not shared.record.test.joints.any() and "private" not in shared.record.as_json()
    assert not set(shared.record.test.frame) & set(record.test.frame)

    (copy / "shared.npz").write_bytes((copy / "shared.npz").read_bytes()[:-40])
    with pytest.raises(InputError, match=r"shared\.npz is damaged"):
        Results.open(copy)
