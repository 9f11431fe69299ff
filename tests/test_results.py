import io

import matplotlib as mpl
import pandas as pd
import pytest

import advt_lib as advt
from advt_lib import leaderboard, plots, stats
from advt_lib.results import formats
from advt_lib.results.comparison import comparison

THREAT = advt.Threat("Linf", "8/255")
# Contains characters with a special meaning in spreadsheets, LaTeX, Markdown and matplotlib.
SPECIAL_NAME = r"=my_net $\oops$ |50%| <i>"


def make_rows(profile="laptop", eps=THREAT.eps):
    """Return rows of `results.csv` for two folds, with a mean white-box accuracy of 0.72."""
    verdicts = {"none": "worse", "tensor": None, SPECIAL_NAME: "not told apart"}
    correct_counts = {"clean": 90, "unaware": 80, "white-box": 71}
    return pd.DataFrame(
        {
            "profile": profile,
            "dataset": "cifar10",
            "norm": "Linf",
            "eps": eps,
            "fold": fold,
            "denoiser": denoiser,
            "setting_rank": 1,
            "ms_per_image": 0.5,
            "attacker": attacker,
            "attack": "all",
            "mode": "full",
            "versus_tensor": verdict,
            "attacks_run": "apgd-ce, square",
            "rankable": True,
            **stats.accuracy([index < correct_count + 2 * fold for index in range(100)])._asdict(),
        }
        for fold in range(2)
        for denoiser, verdict in verdicts.items()
        for attacker, correct_count in correct_counts.items()
    )


@pytest.mark.parametrize(
    ("dataset", "threat", "expected_percentages"),
    [
        ("cifar10", THREAT, [73.71, 58.50]),
        ("cifar10", advt.Threat("L2", 0.5), [84.97, 76.15]),
        ("cifar100", THREAT, [42.66, 28.88]),
    ],
)
def test_leaders_match_published_accuracies(dataset, threat, expected_percentages):
    leaders = leaderboard.get_leaders(dataset, threat).values()
    assert [100 * entry.robust for entry in leaders] == pytest.approx(expected_percentages)


def test_only_white_box_accuracies_of_the_same_threat_are_ranked():
    table = comparison(make_rows())
    assert set(table.dropna(subset="rank").attacker) == {"white-box"}
    row = table.query(
        "source.str.startswith('ours') and defense == 'tensor' and attacker == 'white-box'"
    ).iloc[0]
    assert (row.n, row.folds, row.accuracy) == (100, 2, 0.72)  # The folds are not pooled.
    assert row["rank"] == 1 + (leaderboard.entries("cifar10", THREAT).robust > 0.72).sum() > 1
    demo_rows = comparison(make_rows("demo")).query("source.str.startswith('demo')")
    assert demo_rows["rank"].isna().all()
    other_eps_table = comparison(make_rows(eps=0.03))
    assert other_eps_table["rank"].isna().all()
    assert set(other_eps_table.source) == {"ours, laptop"}


@pytest.mark.parametrize(
    "rows",
    [
        make_rows().assign(mode="quick"),
        make_rows().assign(rankable=False),
        make_rows().assign(accuracy=0.0),
        make_rows().drop(columns="rankable"),
    ],
    ids=["quick", "not accepted", "zero", "unknown"],
)
def test_result_that_robustbench_would_not_list_has_no_rank(rows):
    assert comparison(rows).query("source.str.startswith('ours')")["rank"].isna().all()


def test_note_marks_baseline_that_is_not_significantly_worse():
    table = comparison(make_rows()).query("attacker == 'unaware' and source != 'paper'")
    notes = dict(zip(table.defense, table.note))
    assert notes == {
        "none": "",
        "tensor": "",
        SPECIAL_NAME: "no significant difference from tensor",
    }


def test_note_names_unaware_attack_other_than_autoattack():
    table = comparison(make_rows().assign(attacks_run="fgsm"))
    assert "fgsm in place of AutoAttack: unaware" in formats.format_text(table)


def test_full_evaluation_of_one_fold_is_not_averaged_with_quick_evaluations():
    quick_rows = make_rows()
    quick_rows.loc[quick_rows.attacker == "white-box", "mode"] = "quick"
    full_rows = make_rows().query("fold == 0 and attacker == 'white-box'")
    rows = pd.concat([quick_rows, full_rows.assign(n=50, accuracy=0.1)], ignore_index=True)
    table = comparison(rows).query(
        "source != 'paper' and defense == 'tensor' and attacker == 'white-box'"
    )
    assert table[["mode", "n", "folds", "accuracy"]].to_numpy().tolist() == [
        ["quick", 100, 2, 0.72],
        ["full", 50, 1, 0.1],
    ]
    assert "accuracy is 72.0%" in plots.top_ten(rows).axes[1].get_title("left")


def test_defenses_with_the_same_denoiser_are_not_averaged(tmp_path):
    results = advt.Results(tmp_path)
    # The format of 0.2.0, without `defense`.
    results.file.write_text(formats.format_csv(make_rows()))
    tuned_rows = make_rows().query("fold == 0 and denoiser == 'tensor'")
    results.replace_rows("cifar10", THREAT, tuned_rows.assign(defense="tuned", accuracy=0.5), {})
    table = comparison(results.table()).query("attacker == 'white-box' and folds > 0")
    assert dict(zip(table.defense, table.accuracy)) == {
        "none": 0.72,
        "tensor": 0.72,
        SPECIAL_NAME: 0.72,
        "tuned": 0.5,
    }
    assert "accuracy is 72.0%" in plots.top_ten(results.table()).axes[1].get_title("left")


def test_formats_escape_special_characters():
    table = comparison(make_rows())
    expected_latex = r"=my\_net \$\textbackslash{}oops\$ \textbar{}50\%\textbar{} \textless{}i"
    assert expected_latex in formats.format_latex(table)
    assert r"=my\_net \$\\oops\$ \|50%\| \<i\>" in formats.markdown(table)
    assert f"'{SPECIAL_NAME}" in set(pd.read_csv(io.StringIO(formats.format_csv(table))).defense)


def test_plots_state_threat_and_sample_size_and_preserve_rc_params(tmp_path):
    def get_rc_params():
        return {name: value for name, value in mpl.rcParams.items() if name != "backend"}

    expected_rc_params = get_rc_params()
    for plot_function in (plots.top_ten, plots.best_setting, plots.robustbench):
        plot = plot_function(make_rows()).save(tmp_path / "eps 0.5")
        assert "L∞ 8/255, n = 100" in plot.get_suptitle()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["eps 0.5.pdf", "eps 0.5.png"]
    assert get_rc_params() == expected_rc_params


def test_replace_rows_keeps_rows_of_other_threats(tmp_path):
    results, l2_threat = advt.Results(tmp_path), advt.Threat("L2", 0.5)
    for threat in (THREAT, l2_threat, THREAT):
        rows = make_rows().assign(norm=threat.norm, eps=threat.eps)
        results.replace_rows("cifar10", threat, rows, {})
    row_count = len(make_rows())
    assert len(results.rows("cifar10", THREAT)) == row_count
    assert len(results.rows("cifar10", l2_threat)) == row_count
    assert len(results.table()) == 2 * row_count


def test_truncated_results_file_raises(tmp_path):
    results = advt.Results(tmp_path)
    results.replace_rows("cifar10", THREAT, make_rows(), {})
    results.file.write_text(results.file.read_text()[:-30])
    with pytest.raises(ValueError, match=r"results\.csv is truncated"):
        results.table()
