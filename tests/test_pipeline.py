"""The pipeline without notebooks: caching, status, the forecast, profiles and settings."""

import itertools
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.nn.modules.module import register_module_forward_hook
from torch.optim.optimizer import register_optimizer_step_pre_hook

import advt_lib as advt
from advt_lib import leaderboard
from advt_lib.cli import main
from advt_lib.execution import JobType, plan_job
from advt_lib.models import Classifier
from advt_lib.pipeline import STEPS, Cost, Input, Step, Workload
from advt_lib.pipeline.forecast import create_forecast
from advt_lib.pipeline.profiles import select_datasets_and_norms
from advt_lib.search import SPACES

TINY_SETTINGS = {
    "n_train": 256,
    "epochs": 1,
    "learning_rates": 0.1,
    "weight_decays": 0.1,
    "n_val": 10,
    "n_test": 10,
    "trials": 2,
    "attack": "fgsm",
    "baseline_folds": 0,
    "n_curve": 0,
    "ray": "off",
}
TINY_OPTIONS = [f"--{name}={value}" for name, value in TINY_SETTINGS.items()]


def create_experiment(**overrides):
    return advt.Experiment(**TINY_SETTINGS | overrides)


def get_step_states():
    return create_experiment().status().state.tolist()


def get_store_mtimes():
    return {path: path.stat().st_mtime_ns for path in Path("runs/store").glob("*/*")}


@pytest.fixture
def one_second_passes(monkeypatch):
    """Make the forecast deterministic: its seconds then count forward passes of one image."""
    monkeypatch.setattr(Workload, "measure_seconds", lambda workload, module: 1.0)


@pytest.fixture
def classifier_passes():
    """A list of the batch size of each pass through a `Classifier`, and whether it is training."""
    passes = []

    def record_pass(module, inputs, output):
        if isinstance(module, Classifier):
            passes.append((len(output), output.requires_grad))

    with register_module_forward_hook(record_pass):
        yield passes


def test_changed_setting_recomputes_only_dependent_jobs(workspace, capsys):
    def get_recomputed_kinds(**overrides):
        before = get_store_mtimes()
        create_experiment(**overrides).searches()
        return {path.parent.name for path, _ in get_store_mtimes().items() - before.items()}

    assert get_step_states() == ["to do", *["waiting"] * 9]
    assert get_recomputed_kinds() == {"training", "attack", "proposals", "trial"}
    assert "Not stored yet: classifiers (notebook 01_train_folds)" in capsys.readouterr().err
    assert get_recomputed_kinds() == set()
    assert get_recomputed_kinds(eps="1/10", device="cpu", folds=1) == set()
    assert get_recomputed_kinds(trials=3) == {"proposals", "trial"}
    assert get_recomputed_kinds(n_test=20) == {"attack"}
    assert get_recomputed_kinds(eps=0.2) == {"attack", "trial"}
    assert get_recomputed_kinds(norm="L2") == {"attack", "trial"}
    assert get_recomputed_kinds(epochs=2) == {"training", "attack", "trial"}
    assert get_recomputed_kinds(seed=1) == {"training", "attack", "proposals", "trial"}
    assert get_step_states()[:7] == ["done"] * 6 + ["started"]


def test_search_against_transfer_attacks_the_neighbouring_fold(workspace):
    experiment = create_experiment(search_attacker="informed-transfer")
    validation, other = experiment.get("validation", [0])[0], experiment.classifier(1)
    x, y = experiment.images("val", 0)
    assert validation.transfer_classifier is other
    assert validation.attacked[-1].equal(advt.attack("di-fgsm", other, x, y, experiment.threat))
    with pytest.raises(ValueError, match="requires folds of at least 2"):
        create_experiment(search_attacker="transfer", folds=1)


def test_concurrent_runs_share_a_store(workspace):
    command = [sys.executable, "-m", "advt_lib", "run", "--norm=Linf", "--step=attack"]
    processes = [subprocess.Popen([*command, *TINY_OPTIONS]) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    assert len(get_store_mtimes()) == 6
    assert get_step_states()[:2] == ["done", "done"]


def test_runs_of_single_folds_complete_a_step(workspace):
    for fold, expected_file_count in [(1, 3), (0, 6)]:
        assert main(["run", "--norm=linf", "--step=attack", f"--fold={fold}", *TINY_OPTIONS]) == 0
        assert len(get_store_mtimes()) == expected_file_count
    assert get_step_states()[:4] == ["done", "done", "done", "to do"]


def test_status_lists_unfinished_folds(workspace):
    create_experiment(folds=4).get("attack", [0, 2, 3])
    status = create_experiment(folds=4).status().set_index("step")
    assert status.folds_left[["train", "attack", "tune"]].tolist() == [[1], [1], [0, 1, 2, 3]]
    assert status.state[["attack", "tune", "evaluate"]].tolist() == ["started", "to do", "waiting"]


@pytest.mark.usefixtures("workspace", "one_second_passes")
@pytest.mark.parametrize("learning_rates", [(0.1,), (0.05, 0.1)], ids=["no pilots", "pilots"])
def test_training_cost_matches_counted_passes(learning_rates, classifier_passes):
    experiment = create_experiment(
        folds=1, n_train=1024, epochs=2, learning_rates=learning_rates, pilot_images=768
    )
    cost = STEPS["train"].estimate_cost(Workload(experiment.setup), 0)
    experiment.trained()
    # A backward pass costs as much as two forward passes.
    pass_count = sum(size * (3 if is_training else 1) for size, is_training in classifier_passes)
    assert cost.seconds == pytest.approx(pass_count, rel=0.1)


def test_forecast_disk_bytes_match_stored_bytes(workspace):
    experiment = create_experiment(n_val=100, n_test=100)
    for step in ("train", "attack"):
        old_files, before = get_store_mtimes().keys(), create_forecast([experiment.setup])
        experiment.get(step)
        estimated_bytes = before.disk_bytes - create_forecast([experiment.setup]).disk_bytes
        stored_bytes = sum(path.stat().st_size for path in get_store_mtimes().keys() - old_files)
        assert stored_bytes / 1.5 < estimated_bytes < 1.5 * stored_bytes


@pytest.mark.usefixtures("workspace", "one_second_passes")
def test_forecast_excludes_finished_folds():
    experiment = create_experiment(folds=4)
    seconds = [create_forecast([experiment.setup]).max_seconds]
    for folds in ([0, 2, 3], [1]):
        experiment.get("train", folds)
        seconds.append(create_forecast([experiment.setup]).max_seconds)
    three_folds, one_fold = seconds[0] - seconds[1], seconds[1] - seconds[2]
    assert one_fold > 0
    assert three_folds == pytest.approx(3 * one_fold)


@pytest.mark.usefixtures("workspace", "one_second_passes")
def test_added_step_gets_inputs_and_appears_in_status_and_forecast(monkeypatch):
    def count_errors(classifier, x, y):
        return int((advt.predict(classifier, x) != y).sum())

    def plan_error_count(setup, fold, trained, attacked):
        job_type = JobType("errors", count_errors, "classifier x y", "count")
        return plan_job(job_type(trained.classifier, attacked["test"], setup.get_images("test")[1]))

    def get_added_cost():
        forecast = create_forecast([experiment.setup])
        return forecast.max_seconds - base.max_seconds, forecast.disk_bytes - base.disk_bytes

    def get_status_row():
        status = create_experiment().status().set_index("step")
        return status.loc["errors", ["what", "state", "folds_left"]].tolist()

    experiment = create_experiment()
    attacked = experiment.attacked()
    base = create_forecast([experiment.setup])
    step = Step(
        "errors",
        "error count",
        "04_evaluate_defense",
        plan_error_count,
        lambda workload, fold: Cost(seconds=100, disk_bytes=1000),
        {"trained": Input("train"), "attacked": Input("attack")},
    )
    monkeypatch.setitem(STEPS, step.name, step)
    assert get_status_row() == ["error count", "to do", [0, 1]]
    assert get_added_cost() == pytest.approx((200, 2000))

    labels = experiment.images("test")[1]
    expected = count_errors(experiment.classifier(1), attacked[1]["test"], labels)
    assert create_experiment().get("errors", [1]) == {1: expected}
    assert get_status_row() == ["error count", "started", [0]]
    assert get_added_cost() == pytest.approx((100, 1000))


def test_curve_trains_only_first_fold(workspace):
    create_experiment(n_curve=1, eps=0.5).curve()
    assert len(list(Path("runs/store/training").iterdir())) == 1


def test_defenses_setting_adds_steps_and_rows_and_keeps_existing_rows(workspace):
    settings = {"folds": 1, "eps": 0.5, "n_certify": 2, "samples": 40, "smoothing_epochs": 1}
    before = create_experiment(**settings).publish().table()
    experiment = create_experiment(**settings, defenses="certificates")
    unfinished_steps = experiment.status().query("state != 'done'").step.tolist()
    assert unfinished_steps == ["certificates", "certificates-evaluate"]
    after = experiment.publish().table()
    assert after[: len(before)].accuracy.equals(before.accuracy)
    assert set(after[len(before) :].defense) == set(experiment.defenses("certificates"))
    assert create_experiment(**settings).publish().table().equals(after)


def test_adversarial_training_can_use_another_network(workspace):
    settings = {"folds": 1, "eps": 0.5, "adversarial_epochs": 1, "pgd_epochs": 1}
    experiment = create_experiment(**settings, adversarial_classifier="vgg", adversarial_width=2)
    table = experiment.publish_extension("adversarial").table()
    rows = table.query("defense == 'adversarial, PGD'")
    classifier = experiment.defenses("adversarial")["adversarial, PGD"].classifier
    assert next(classifier.parameters()).shape == (2, 1, 3, 3)
    assert set(rows.classifier) == {"vgg-2x1"}
    assert not rows.training.str.contains("plain").any()


def test_run_name_changes_only_with_settings_that_affect_results():
    def get_run_name(**overrides):
        arguments = {"profile": "laptop", "dataset": "cifar10"} | overrides
        return advt.Experiment(**arguments).setup.run_name

    assert get_run_name() == get_run_name(norm="l2") == "laptop"
    assert get_run_name(eps="8/255", ray="off", folds="8") == "laptop"
    assert get_run_name(profile="demo") == "demo"
    variants = [{}, {"eps": 0.031}, {"folds": 2}, {"seed": 1}, {"dataset": "mnist-5k"}]
    assert len({get_run_name(**overrides) for overrides in variants}) == len(variants)


@pytest.mark.parametrize("profile", ["laptop", "paper"])
def test_default_threats_equal_those_of_the_published_table(profile):
    pairs = select_datasets_and_norms(profile, None, None, None)
    experiments = [advt.Experiment(profile, dataset, norm) for dataset, norm in pairs]
    rows = [(experiment.dataset, experiment.threat) for experiment in experiments]
    assert rows == list(leaderboard.PAPER)


def test_demo_runs_both_norms_on_embedded_data():
    pairs = select_datasets_and_norms("demo", None, None, None)
    assert pairs == [("mnist-5k", "Linf"), ("mnist-5k", "L2")]


def test_paper_profile_reaches_optimizer_and_search(workspace, classifier_passes):
    network = {"classifier": "small", "width": 4, "depth": 1}
    sizes = {"folds": 1, "epochs": 1, "n_train": 512, "n_val": 66, "n_test": 2, "trials": 11}
    experiment = advt.Experiment("paper", **network, **sizes, attack="fgsm", ray="off")
    settings, optimizers = experiment.settings, set()
    with register_optimizer_step_pre_hook(lambda optimizer, *_: optimizers.add(optimizer)):
        experiment.trained()

    (optimizer,) = optimizers
    assert isinstance(optimizer, torch.optim.SGD)
    assert optimizer.defaults["nesterov"]
    assert (optimizer.defaults["lr"],) == settings.learning_rates
    assert (optimizer.defaults["weight_decay"],) == settings.weight_decays
    assert {size for size, is_training in classifier_passes if is_training} == {settings.batch_size}

    # TPE would propose other configurations, and would score only ten on more than 64 images.
    trials = experiment.searches()[0].trials
    samples = itertools.islice(SPACES["authors"].sample(experiment.data.image_shape), 11)
    assert {repr(trial.denoiser) for trial in trials} == set(map(repr, samples))
    assert {trial.image_count for trial in trials} == {66}


def test_settings_are_parsed_from_strings():
    settings = advt.Experiment(
        stratified="false",
        learning_rates="1e-3, 0.1",
        epochs="3",
        n_test="all",
        space={"patches": [4]},
    ).settings
    assert settings.stratified is False
    assert settings.learning_rates == (0.001, 0.1)
    assert settings.epochs == 3
    assert settings.n_test is None
    assert settings.space.patches == (4,)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--epocs 3", "Did you mean '--epochs'"),
        ("--profile labtop", "Did you mean 'laptop'"),
        ("--dataset cifar1O", "Did you mean 'cifar10'"),
        ("--norm Linf --eps 8", "8/255"),
        ("--eps 0.1", "requires norm"),
        ("--folds 9", "k_fold"),
        ("--epochs 0", "at least 1"),
        ("--n-test 5000", "has only 1000"),
        ("--attack pdg", "Did you mean 'pgd'"),
        ("--denoiser missing_module:build", "No module named 'missing_module'"),
        ("--denoiser math:sine", "no function or class sine"),
        ("--space {patches:[99]}", "No configuration"),
        ("--defenses adversarail", "Did you mean 'adversarial'"),
        ("--defenses certificates --samples 12", "cannot certify radius"),
        ("--step train --fold 2", "no fold 2"),
        ("--figures", "no results.csv"),
    ],
)
def test_invalid_option_fails_before_any_work(options, message, workspace, capsys):
    assert main(["run", *options.split()]) == 1
    assert message in capsys.readouterr().err
    assert not list(workspace.iterdir())
