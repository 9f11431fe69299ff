"""The evaluation: white-box accuracy against closed forms, gradient masking, and the report."""

from dataclasses import replace

import pytest
import torch
from torch import nn

import advt_lib as advt
import linear
from advt_lib.attacks.early_stopping import EarlyStoppingModel
from advt_lib.evaluation import gradient_masking
from advt_lib.evaluation.attackers import ATTACKERS
from advt_lib.evaluation.white_box import evaluate_batch
from advt_lib.execution import Job

pytestmark = pytest.mark.filterwarnings("ignore:With .* classes")


class FunctionModule(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


THREAT = advt.Threat("Linf", 0.1)
TENSOR_DENOISER = advt.TensorDenoiser("tt", (5, 4, 1), 4, 2, layout="stack")
# Each is close to the identity, and masks the gradient.
MASKING_DENOISERS = {
    "rounding": advt.BitDepth(8),
    "detached": FunctionModule(lambda x: x.detach()),
    "numpy": FunctionModule(lambda x: torch.from_numpy(x.numpy())),
    "nan": FunctionModule(lambda x: x + (x - x).sqrt()),
    "reversed": FunctionModule(lambda x: 2 * x.detach() - x),
    "shattered": FunctionModule(lambda x: (x + 1e-4 * (1e6 * x).sin()).clamp(0, 1)),
    "in-place": FunctionModule(lambda x: x.mul_(255).round_().div_(255)),
    "jpeg": advt.Jpeg(100),
}


@pytest.mark.parametrize("norm", ["Linf", "L2"])
@pytest.mark.parametrize("class_count", range(2, 13))
def test_white_box_accuracy_equals_closed_form(class_count, norm):
    model, x, y, threat, is_robust = linear.create_task(class_count, norm, seed=class_count)
    # The full mode takes ten seconds, so it runs only where AutoAttack's stages differ.
    mode = "full" if (class_count, norm) in [(2, "L2"), (3, "Linf"), (12, "Linf")] else "quick"
    report = advt.evaluate(model, x, y, threat, mode=mode)
    assert report.correct("white-box").equal(is_robust)
    assert report.table.query("attacker == 'white-box'")["mode"].item() == mode


def test_white_box_accuracy_with_linear_denoiser_equals_closed_form():
    model, x, _, threat, _ = linear.create_task(4, "Linf")
    denoiser = advt.GaussianBlur(0.6)
    composed, y = linear.compose_with_denoiser(model, denoiser), model(denoiser(x)).argmax(1)
    report = advt.evaluate(model, x, y, threat, denoiser, attack="pgd", mode="quick")
    distances = linear.compute_boundary_distances(composed, x, y, "Linf")
    assert report.correct("white-box").equal(distances > threat.eps)


@pytest.fixture(scope="module")
def masking_report(classifier, digits):
    options = {"mode": "quick", "attack": "uniform", "budget": advt.AttackBudget(20, queries=20)}
    return advt.evaluate(classifier, *digits.test.tensors(20), THREAT, MASKING_DENOISERS, **options)


@pytest.mark.parametrize("name", MASKING_DENOISERS)
def test_gradient_masking_is_circumvented_and_reported(name, masking_report):
    # The unaware attacker only added noise, so the white-box attacks alone lowered the accuracy.
    assert masking_report.accuracy("unaware", name) > 0.7
    undefended_accuracy = masking_report.accuracy("white-box", "none")
    assert masking_report.accuracy("white-box", name) <= undefended_accuracy + 0.05
    prefix = f"{name}: gradient masking: a stage has no useful gradient"
    assert any(finding.startswith(prefix) for finding in masking_report.findings)
    assert not masking_report.table.query("denoiser == @name").rankable.any()


def test_undefended_model_has_no_masking_warning(masking_report):
    (finding,) = (text for text in masking_report.findings if text.startswith("none"))
    assert "passes the checks for gradient masking" in finding
    assert masking_report.table.query("denoiser == 'none'").rankable.all()


@pytest.mark.parametrize(
    ("changes", "evidence"),
    [
        ({"black_box": 5}, "Square leaves 5"),
        ({"single_step": 5}, "FGSM leaves 5"),
        ({"unbounded": 5}, "BIM leaves 5"),
        ({"by_steps": [(60, 10), (120, 5)]}, "120 steps leave 5"),
    ],
)
def test_each_masking_symptom_fails_one_check(changes, evidence):
    by_steps = [(60, 10), (120, 10)]
    counts = gradient_masking.MaskingCounts(torch.empty(0), 30, "exact", 20, 20, 0, by_steps)
    assert [check.passed for check in gradient_masking.get_checks(counts)] == 4 * [True]
    checks = gradient_masking.get_checks(replace(counts, **changes))
    (failed,) = (check for check in checks if not check.passed)
    assert evidence in failed.evidence


def test_findings_quote_no_attack_that_did_not_run():
    model, x, y, threat, _ = linear.create_task(4, "Linf")
    hard_labels = FunctionModule(lambda images: torch.eye(4)[model(images).argmax(1)])
    with pytest.warns(match="gradient"):
        report = advt.evaluate(hard_labels, x, y, threat, mode="quick", attack="uniform")
    (finding,) = report.findings
    assert "no backward pass has a gradient" in finding
    assert not any(name in repr(report) for name in ("PGD", "pgd", "FGSM", "BIM"))
    assert report.convergence.empty
    status = report.checklist.set_index("item").status
    assert status["gradient attack on the whole defense"] == "not run"
    assert status["the attack has converged"] == "not run"
    assert status["score-based attack"] == "done"


def test_convergence_curve_ends_at_the_closed_form():
    model, x, y, threat, is_robust = linear.create_task(2, "L2", image_count=32)
    curve = advt.evaluate(model, x, y, threat, mode="quick").convergence
    assert curve.steps.tolist() == [1, 4, 15, 60, 120]
    assert curve.accuracy.iloc[-2:].tolist() == 2 * [is_robust.float().mean()]


def test_randomized_defense_is_attacked_with_eot():
    model, x, y, threat, _ = linear.create_task(4, "Linf")
    denoiser = FunctionModule(lambda images: images + threat.eps * torch.randn_like(images))
    report = advt.evaluate(model, x, y, threat, denoiser, mode="quick")
    assert "eot" in report.table.attacks_run.iloc[-1]
    distances = linear.compute_boundary_distances(model, x, y, "Linf")
    assert not report.correct()[distances < 0.4 * threat.eps].any()
    assert report.correct()[distances > 2 * threat.eps].all()


@pytest.fixture(scope="module")
def surrogate(digits):
    recipe = advt.Recipe(width=8, depth=1, epochs=1, batch_size=64, flip=False)
    return advt.train(*digits.fold(1), recipe).classifier


@pytest.fixture(scope="module")
def report(classifier, surrogate, digits):
    denoisers = {"tensor": TENSOR_DENOISER, "<b>$x$": advt.BitDepth(1)}
    x, y = digits.test.tensors(30)
    return advt.evaluate(
        classifier, x, y, THREAT, denoisers, mode="quick", transfer=surrogate, batch_size=20
    )


def test_reported_accuracies_match_reported_images(report, classifier, digits):
    defended, (x, y) = nn.Sequential(TENSOR_DENOISER, classifier), digits.test.tensors(30)
    for attacker in ("clean", *ATTACKERS):
        THREAT.check(x, report.images(attacker))
        assert report.correct(attacker).equal(defended(report.images(attacker)).argmax(1) == y)
        assert not (report.correct("white-box") & ~report.correct(attacker)).any()
    expected = advt.attack("autoattack-quick", classifier, x, y, THREAT, batch_size=20)
    assert report.images("unaware").equal(expected)
    assert report.accuracy("white-box") < report.accuracy("unaware") < report.accuracy("clean")


def test_each_attacker_has_its_strongest_attack(report, classifier, surrogate, digits):
    defended, (x, y) = nn.Sequential(TENSOR_DENOISER, classifier), digits.test.tensors(30)

    def measure_accuracy(name, model):
        images = advt.attack(name, model, x, y, THREAT, batch_size=20)
        return (defended(images).argmax(1) == y).double().mean().item()

    unaware = [measure_accuracy(name, classifier) for name in ("autoattack-quick", "di-fgsm")]
    transfer = [measure_accuracy(name, surrogate) for name in ("apgd-transfer", "di-fgsm")]
    informed = measure_accuracy("mi-fgsm", nn.Sequential(TENSOR_DENOISER, surrogate))
    assert report.accuracy("unaware-strongest") == pytest.approx(min(unaware))
    assert report.accuracy("transfer") == pytest.approx(min(transfer))
    assert report.accuracy("informed-transfer") <= min(*transfer, informed) + 1e-6


def test_checklist_marks_what_ran(report):
    status = report.checklist.query("denoiser == 'tensor'").set_index("item").status
    assert status["gradient attack on the whole defense"] == status["transfer attack"] == "done"
    assert status["standard AutoAttack"] == status["decision-based attack"] == "not run"
    assert status["expectation over randomness"] == "not needed"
    assert status["adaptive attack"] == "left to you"


def test_report_tables_are_consistent(report):
    table, log = report.table, report.attacks.query("denoiser == 'tensor'")
    assert table.accuracy.between(table.ci_low, table.ci_high).all()
    assert (table.n == 30).all()
    assert set(table.query("mode == 'quick'").attacker) == {
        "unaware",
        "unaware-strongest",
        "white-box",
    }
    assert (log.tried - log.broke).tolist() == [*log.tried[1:], report.correct().sum()]
    assert {"margin-pgd", "margin-pgd (identity)", "square"} <= set(log.attack)
    assert report.by_class("unaware").accuracy.mean() == pytest.approx(report.accuracy("unaware"))
    difference = report.accuracy("unaware") - report.accuracy("unaware", "none")
    assert report.compare("tensor", "none", "unaware").difference == pytest.approx(difference)


def test_report_escapes_names_in_html_only(report):
    assert "<b>$x$: better than tensor" in repr(report)
    assert "&lt;b&gt;$x$" in report._repr_html_()
    assert "<b>$x$" not in report._repr_html_()


def test_extra_attacks_and_images_enter_worst_case():
    model, x, y, threat, _ = linear.create_task(4, "Linf")

    def add_trigger(model, images, labels, threat):
        images[:, 0, 0, 0] += threat.eps / 3
        return images

    # A backdoor that no built-in attack finds: one exact pixel value inverts the image.
    triggered = add_trigger(model, x.clone(), y, threat)
    trigger_values = triggered[:, 0, 0, 0].clone()
    denoiser = FunctionModule(
        lambda images: torch.where(
            torch.isin(images[:, :1, :1, :1], trigger_values), 1 - images, images
        )
    )
    assert advt.evaluate(model, x, y, threat, denoiser, mode="quick").accuracy() > 0.4
    for attack in (add_trigger, triggered):
        report = advt.evaluate(model, x, y, threat, denoiser, mode="quick", extra={"user": attack})
        assert report.accuracy() == 0
        assert "user" in report.table.query("attack == 'all'").attacks_run.iloc[-1]


def test_extra_attack_outside_threat_raises():
    model, x, y, threat, _ = linear.create_task(4, "Linf")

    def exceed_eps(model, images, labels, threat):
        return images + 2 * threat.eps

    for attack in (exceed_eps, exceed_eps(model, x, y, threat)):
        with pytest.raises(ValueError, match=r"'user'.*outside the threat"):
            advt.evaluate(model, x, y, threat, mode="quick", extra={"user": attack})


def test_full_mode_stops_at_first_misclassification():
    model, x, y, *_ = linear.create_task(10, "Linf")
    batch_sizes, denoiser = [], nn.Identity()
    denoiser.register_forward_hook(lambda module, inputs, output: batch_sizes.append(len(output)))
    budget = advt.AttackBudget().resolve("full")
    result = evaluate_batch(model, denoiser, x, y, advt.Threat("Linf", 0.3), {}, budget, 0)
    assert not result.is_correct["white-box"].any()
    assert 0 < sum(batch_sizes) < 12 * len(x)  # APGD alone would make 100 passes per image


def test_early_stopping_ignores_queries_outside_threat():
    model, x, y, *_ = linear.create_task(10, "Linf")
    recorder = EarlyStoppingModel(model, x, y, advt.Threat("Linf", 0.001))
    assert (recorder(1 - x).argmax(1) != y).all()
    assert not recorder.is_broken.any()


def test_accuracy_against_eps_equals_closed_form():
    model, x, y, threat, _ = linear.create_task(4, "L2")
    curve = advt.against_eps(model, x, y, threat, mode="quick").query("attacker == 'white-box'")
    distances = linear.compute_boundary_distances(model, x, y, "L2")
    expected = [(distances > eps).float().mean().item() for eps in curve.eps]
    assert len(curve) == 5
    assert curve.accuracy.tolist() == pytest.approx(expected)


def test_interrupted_evaluation_resumes_from_store(tmp_path, monkeypatch):
    model, x, y, threat, _ = linear.create_task(4, "Linf")
    execute, executed_jobs, job_limit = Job.execute, [], 5

    def run_evaluation(store):
        denoiser = advt.MedianFilter()
        return advt.evaluate(
            model, x, y, threat, denoiser, mode="quick", batch_size=20, store=store
        )

    def execute_until_limit(job, device=None):
        if len(executed_jobs) == job_limit:
            raise KeyboardInterrupt
        executed_jobs.append(job)
        return execute(job, device)

    expected = run_evaluation(None)
    monkeypatch.setattr(Job, "execute", execute_until_limit)
    with pytest.raises(KeyboardInterrupt):
        run_evaluation(tmp_path)
    job_limit = None
    for resumed in (run_evaluation(tmp_path), run_evaluation(tmp_path)):
        assert resumed.images().equal(expected.images())
        assert resumed.table.accuracy.equals(expected.table.accuracy)
    assert len(executed_jobs) == len(list(tmp_path.glob("*/*"))) == 11
