"""The search for a denoiser's configuration, in the calling process and with Ray Tune."""

import copy
import itertools

import optuna
import pytest
import torch

import advt_lib as advt
import linear
from advt_lib.denoisers import BASELINES
from advt_lib.evaluation.attackers import ATTACKERS
from advt_lib.search import SPACES

THREAT = advt.Threat("Linf", 0.1)
SMALL_SPACE = advt.Space(patches=(4, 8), strides=(2, 4))
METRICS = ["n", "clean", "adversarial", "score"]


@pytest.fixture(scope="module")
def validation(classifier, digits):
    """200 validation images, their labels, and the images after PGD."""
    x, y = digits.fold(0)[1].tensors(200)
    return x, y, advt.attack("pgd", classifier, x, y, THREAT, steps=10)


@pytest.fixture(scope="module")
def run_search(classifier, validation):
    """A function that calls `advt.tune` on the first `image_count` images of `validation`."""

    def call_tune(image_count=None, **options):
        x, y, attacked = (tensor[:image_count] for tensor in validation)
        return advt.tune(classifier, x, y, THREAT, attack=attacked, **options)

    return call_tune


@pytest.fixture(scope="module")
def local_search(run_search):
    return run_search(trials=24, space=SMALL_SPACE)


@pytest.fixture(scope="module")
def ray_search(run_search):
    return run_search(trials=24, space=SMALL_SPACE, ray=True)


def test_samples_are_valid_and_give_distinct_outputs():
    x = torch.rand(1, 2, 7, 7, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    space = advt.Space(
        methods="tt", layouts="stack", patches=(3, 9), strides=(2, 3, 4), ranks=(2, 4, 50, 99)
    )
    denoisers = list(space.sample((2, 7, 7)))
    outputs = [denoiser(x) for denoiser in denoisers]
    lossy_outputs = [output for output in outputs if (output - x).abs().max() > 1e-9]
    assert len(lossy_outputs) > 6
    assert {denoiser.patcher.patch for denoiser in denoisers} == {3}
    for first, second in itertools.combinations(lossy_outputs, 2):
        assert (first - second).abs().max() > 1e-9
    for denoiser in denoisers:
        assert denoiser.inspect(x[0]).ranks == denoiser.ranks  # the ranks are already capped


def test_samples_of_authors_space_satisfy_its_constraints():
    denoisers = list(itertools.islice(SPACES["authors"].sample((3, 32, 32)), 200))
    assert len(set(map(repr, denoisers))) == 200
    assert {denoiser.patcher.patch for denoiser in denoisers} == {4, 8, 16, 24}
    for denoiser in denoisers:
        patch_count, patch, _, _ = denoiser.tensor_shape((3, 32, 32))
        first_rank, second_rank, colour_rank = denoiser.ranks
        assert (denoiser.method, denoiser.patcher.layout, denoiser.merge) == ("tt", "stack", "mean")
        assert 12 <= first_rank <= 2 / 3 * min(patch_count, 3 * patch**2)
        assert 8 <= second_rank <= 3 * patch
        assert first_rank % 4 == second_rank % 4 == 0
        assert colour_rank == 3


def test_ten_finalists_are_scored_on_all_images(local_search, classifier, validation):
    table, (x, y, attacked) = local_search.table, validation
    assert table.setting.is_unique
    assert table.n.tolist() == [200] * 10 + [64] * 14
    clean, adversarial = (
        (classifier(local_search.best(images)).argmax(1) == y).float().mean().item()
        for images in (x, attacked)
    )
    assert table.score[0] == pytest.approx((clean + adversarial) / 2) == table.score[:10].max()
    assert local_search.importance().sum() == pytest.approx(1)


def test_seed_changes_trials(local_search, run_search):
    assert not run_search(trials=24, space=SMALL_SPACE, seed=1).table.equals(local_search.table)


def test_ray_tune_gives_same_table_as_calling_process(ray_search, local_search):
    assert ray_search.table.equals(local_search.table)
    assert local_search.result_grid is None


def test_result_grid_has_configuration_and_metrics_of_every_trial(ray_search):
    from ray.tune import ResultGrid  # only after `cluster.connect` has set Ray's environment

    assert isinstance(ray_search.result_grid, ResultGrid)
    assert len(ray_search.result_grid) == 24 + 10  # a finalist has a Tune trial in each rung
    results = sorted(ray_search.result_grid, key=lambda result: result.metrics["n"])
    metrics_by_denoiser = {
        repr(advt.TensorDenoiser(**result.config)): {name: result.metrics[name] for name in METRICS}
        for result in results
    }
    rows = ray_search.table[METRICS].to_dict("records")
    expected = {repr(trial.denoiser): row for trial, row in zip(ray_search.trials, rows)}
    assert metrics_by_denoiser == expected


def test_best_result_of_result_grid_has_best_score(ray_search):
    metrics = ray_search.result_grid.get_best_result().metrics
    assert (metrics["n"], metrics["score"]) == (200, ray_search.table.score[0])


def test_data_frame_of_result_grid_has_every_trial(ray_search):
    frame = ray_search.result_grid.get_dataframe()
    assert len(frame) == 24 + 10
    assert {*METRICS, "config/method", "config/ranks", "config/patch"} <= set(frame)
    assert sorted(frame.query("n == 200").score) == sorted(ray_search.table.score[:10])


def test_stored_proposals_give_same_table_without_optuna(run_search, tmp_path, monkeypatch):
    def get_table(trials, store):
        return run_search(image_count=16, trials=trials, space=SMALL_SPACE, store=store).table

    expected = get_table(28, None)
    get_table(16, tmp_path)  # the first two of the four rounds
    assert get_table(28, tmp_path).equals(expected)
    assert len(list(tmp_path.glob("proposals/*"))) == 4
    monkeypatch.delattr(optuna.Study, "ask")
    assert get_table(28, tmp_path).equals(expected)


def test_small_space_is_exhausted_without_duplicates(run_search):
    space = advt.Space(methods="svd", patches=(4,), strides=(4,), ranks=(2, 4, 16, 30, 40))
    assert sorted(run_search(trials=50, space=space).table.ranks) == [(2,), (4,), (16,)]


def test_weight_and_clean_floor_determine_best_denoiser(run_search):
    blurs = [advt.GaussianBlur(sigma) for sigma in (0.1, 0.7, 1.0, 1.5)]

    def search_blurs(**objective):
        return run_search(space=blurs, objective=advt.Objective(**objective))

    table = search_blurs().table
    assert search_blurs(weight=0).table.clean[0] == table.clean.max()
    assert search_blurs(weight=1).table.adversarial[0] == table.adversarial.max()
    clean_floor = table.clean.nlargest(2).min()
    expected = table[table.clean >= clean_floor].adversarial.max()
    assert search_blurs(weight=1, clean_floor=clean_floor).table.adversarial[0] == expected
    with pytest.raises(ValueError, match="Lower clean_floor"):
        _ = search_blurs(clean_floor=1).best


def test_objective_of_each_attacker_agrees_with_the_evaluation():
    model, x, y, threat, _ = linear.create_task(4, "Linf")
    other, denoiser = copy.deepcopy(model), advt.GaussianBlur(0.5)
    other[1].weight += 0.5 * other[1].weight.roll(1, 1)
    options = {"attack": "fgsm", "transfer": other}
    report = advt.evaluate(model, x, y, threat, denoiser, mode="quick", **options)
    accuracies = {}
    for attacker in ATTACKERS:
        objective = advt.Objective(attacker=attacker)
        search = advt.tune(model, x, y, threat, space=[denoiser], objective=objective, **options)
        accuracies[attacker] = search.table.adversarial.item()
        # The search takes the worst case of each image, and the report the strongest whole set.
        assert report.accuracy() <= accuracies[attacker] <= report.accuracy(attacker)
    assert accuracies["white-box"] < min(accuracies["unaware"], accuracies["transfer"])
    with pytest.raises(ValueError, match="requires another classifier"):
        advt.tune(model, x, y, threat, objective=advt.Objective(attacker="transfer"))


def test_tune_baselines_chooses_each_parameter(classifier, validation):
    x, y, attacked = validation
    baselines = advt.tune_baselines(classifier, x, y, THREAT, attack=attacked)
    assert all(baselines[name] in candidates for name, candidates in BASELINES.items())
    assert baselines["bit-depth"].bits <= 2  # on near-binary digits, rounding removes eps = 0.1


def test_invalid_space_raises(run_search):
    with pytest.raises(ValueError, match="No configuration"):
        run_search(space=advt.Space(patches=(64,)))
    with pytest.raises(ValueError, match="Did you mean 'authors'"):
        run_search(space="author")
