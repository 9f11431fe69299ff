"""The result of an evaluation."""

import html
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd
import torch
from torch import Tensor

from advt_lib import stats
from advt_lib.core.validation import parse_choice
from advt_lib.evaluation.checklist import create_checklist
from advt_lib.evaluation.gradient_masking import get_checks
from advt_lib.evaluation.results import AttackResult, DenoiserResult
from advt_lib.threat import Threat


@dataclass(frozen=True, repr=False)
class Report:
    """The accuracy of each denoiser against each attacker.

    In the methods, `attacker` is "clean", "unaware", "unaware-strongest", "transfer",
    "informed-transfer" or "white-box", and `denoiser` is a name from the table. The default is the
    first denoiser that was evaluated, or else "none".

    Args:
        threat: The threat model.
        labels: The N labels of the images.
        results: The results of each denoiser, by name.
        user_attacks: The names of the attacks and images that the user added.
    """

    threat: Threat
    labels: Tensor
    results: dict[str, DenoiserResult]
    user_attacks: list[str]

    def _resolve_name(self, denoiser: str | None) -> str:
        if denoiser is None:
            return next((name for name in self.results if name != "none"), "none")
        if denoiser in self.results:
            return denoiser
        return parse_choice("denoiser", denoiser, self.results)

    def _get_result(self, attacker: str, denoiser: str | None) -> AttackResult:
        results = self.results[self._resolve_name(denoiser)].attack_results
        return results[parse_choice("attacker", attacker, (name for name, _ in results)), "all"]

    def accuracy(self, attacker: str = "white-box", denoiser: str | None = None) -> float:
        """Return the accuracy of `denoiser` against `attacker`, from 0 to 1, over all draws."""
        return self._get_result(attacker, denoiser).accuracy.accuracy

    def correct(self, attacker: str = "white-box", denoiser: str | None = None) -> Tensor:
        """Return N flags: whether each image is correct behind `denoiser` against `attacker`.

        For a randomized model they are those of the first draw, which the paired tests use too.
        """
        return self._get_result(attacker, denoiser).is_correct[0]

    def images(self, attacker: str = "white-box", denoiser: str | None = None) -> Tensor:
        """Return the images of `attacker` against `denoiser`, N × C × H × W.

        The white-box attacker's image is the clean one where no attack succeeded.
        """
        return self._get_result(attacker, denoiser).images

    @property
    def table(self) -> pd.DataFrame:
        """A row for each denoiser and attacker, and for each set of images that was given."""
        return pd.DataFrame(
            {
                "denoiser": name,
                "attacker": attacker,
                "attack": attack,
                "mode": attack_result.mode,
                **attack_result.accuracy._asdict(),
                "attacks_run": attack_result.attacks_run,
                "setting": result.configuration,
                "ms_per_image": result.ms_per_image,
                "draws": len(attack_result.is_correct),
                "draw_sd": float(attack_result.is_correct.float().mean(1).std(correction=0)),
                "rankable": result.is_rankable,
            }
            for name, result in self.results.items()
            for (attacker, attack), attack_result in result.attack_results.items()
        )

    @property
    def attacks(self) -> pd.DataFrame:
        """For each attack of the worst case, the number of images that it tried and broke."""
        rows = [(name, *entry) for name, result in self.results.items() for entry in result.log]
        return pd.DataFrame(rows, columns=["denoiser", "attack", "tried", "broke"])

    @property
    def convergence(self) -> pd.DataFrame:
        """The accuracy after one run of PGD of each length, on the images of the checks."""
        rows = []
        for name, result in self.results.items():
            if counts := result.masking:
                flags = torch.arange(len(counts.images))
                rows += [
                    (name, counts.backward_pass, steps, *stats.accuracy(flags < count))
                    for steps, count in counts.by_steps
                ]
        return pd.DataFrame(
            rows, columns=["denoiser", "backward_pass", "steps", *stats.Accuracy._fields]
        )

    @property
    def checklist(self) -> pd.DataFrame:
        """For each denoiser, the items of Carlini et al. (2019): what ran, and what is left."""
        rows = [
            (name, *item)
            for name, result in self.results.items()
            for item in create_checklist(result, self.user_attacks)
        ]
        return pd.DataFrame(rows, columns=["denoiser", "item", "status", "details"])

    def by_class(
        self,
        attacker: str = "white-box",
        denoiser: str | None = None,
        classes: Sequence[str] | None = None,
    ) -> pd.DataFrame:
        """Compute the accuracy on each class.

        Args:
            attacker, denoiser: See the class's docstring.
            classes: The names of the classes. By default the table shows their indices.

        Returns:
            A row for each class that occurs, with n, the accuracy and its interval.
        """
        result = self._get_result(attacker, denoiser)
        labels = self.labels[: result.is_correct.shape[1]]
        return pd.DataFrame(
            {
                "class": label if classes is None else classes[label],
                "attacker": attacker,
                "mode": result.mode,
                **stats.accuracy(result.is_correct[:, labels == label])._asdict(),
            }
            for label in labels.unique().tolist()
        )

    def compare(
        self, first: str | None = None, second: str | Report = "none", attacker: str = "white-box"
    ) -> stats.PairedTestResult:
        """Compare two denoisers by McNemar's exact test.

        Args:
            first: A denoiser of this report.
            second: Another, or a report on the same images, whose first denoiser is used.
            attacker: The attacker against which they are compared.

        Returns:
            The difference of the accuracies, with its interval and p-value.
        """
        if not isinstance(second, Report):
            return stats.paired_test(self.correct(attacker, first), self.correct(attacker, second))
        is_same_task = second.threat == self.threat and second.labels.equal(self.labels)
        if not (is_same_task and second.images("clean").equal(self.images("clean"))):
            raise ValueError(
                "A paired test needs two reports on the same images, labels and threat."
            )
        return stats.paired_test(self.correct(attacker, first), second.correct(attacker))

    @property
    def comparisons(self) -> pd.DataFrame:
        """The paired test of every other denoiser against the first, for each attacker."""
        first, rows = self._resolve_name(None), []
        statistics = ["verdict", "difference", "ci_low", "ci_high", "p_value"]
        for name, result in self.results.items():
            for attacker, attack in result.attack_results:
                if name != first and attack == "all":
                    test = self.compare(name, first, attacker)
                    rows.append((name, attacker, *(getattr(test, field) for field in statistics)))
        return pd.DataFrame(rows, columns=["denoiser", "attacker", *statistics])

    @property
    def findings(self) -> list[str]:
        """The results of the checks for gradient masking and of the paired tests, as sentences."""
        findings, passed = [], []
        for name, result in self.results.items():
            findings += [f"{name}: {note}" for note in _describe_defense(result)]
            checks = get_checks(result.masking) if result.masking else []
            if failed := [check.evidence for check in checks if not check.passed]:
                findings.append(
                    f"{name}: signs of gradient masking or of an attack that has not converged. "
                    f"{' '.join(failed)} Raise the budget, or write an adaptive attack."
                )
            elif checks:
                passed.append(name)
        if passed:
            findings.append(
                f"{', '.join(passed)}: the backward pass that was used passes the checks for "
                "gradient masking, and twice the steps break at most one more image."
            )
        first, table = self._resolve_name(None), self.comparisons
        relations = {
            "better": "better than",
            "worse": "worse than",
            "not told apart": "not significantly different from",
        }
        for attacker, rows in table[table.attacker != "clean"].groupby("attacker", sort=False):
            clauses = "; ".join(
                f"{names}: {relations[str(verdict)]} {first}"
                for verdict, names in rows.groupby("verdict").denoiser.agg(", ".join).items()
            )
            findings.append(
                f"Against the {attacker} attacker, by the paired test at 5%, {clauses}."
            )
        return findings

    def _summarize(self) -> tuple[str, pd.DataFrame, list[str]]:
        """Return the title, the table of denoisers × attackers, and the notes for display."""
        table = self.table.query("attack == 'all'")
        cells = [
            f"{100 * row.accuracy:.1f} [{100 * row.ci_low:.1f}, {100 * row.ci_high:.1f}]"
            + (" quick" if row.mode == "quick" and row.attacker != "clean" else "")
            + (f" ± {100 * row.draw_sd:.1f} over {row.draws} draws" if row.draws > 1 else "")
            + (f", n = {row.n}" if row.n != len(self.labels) else "")
            for row in table.itertuples()
        ]
        grid = table.assign(cell=cells).pivot(index="denoiser", columns="attacker", values="cell")
        grid = grid.loc[table.denoiser.unique(), table.attacker.unique()]
        groups = table[table.attacker != "clean"].groupby(["attacker", "attacks_run"], sort=False)
        notes = [
            f"The {attacker} attacker ran, against {names}: {attacks}."
            for (attacker, attacks), names in groups.denoiser.agg(", ".join).items()
        ]
        title = f"Accuracy in % with 95% intervals, {self.threat}, n = {len(self.labels)}"
        return title, grid.rename_axis(index=None, columns=None), [*self.findings, *notes]

    def __repr__(self) -> str:
        title, table, notes = self._summarize()
        return "\n".join([title, table.to_string(), *(f"- {note}" for note in notes)])

    def _repr_html_(self) -> str:
        title, table, notes = self._summarize()
        items = "".join(f"<li>{html.escape(note)}</li>" for note in notes)
        checklist = self.checklist.pivot(index="item", columns="denoiser", values="status")
        checklist = checklist.loc[self.checklist["item"].unique(), list(self.results)]
        checklist = checklist.rename_axis(index=None, columns=None)
        # These classes keep MathJax from interpreting dollar signs in users' names.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><b>{html.escape(title)}</b>'
            f"{table.to_html()}<ul>{items}</ul>"
            f"<details><summary>Checklist</summary>{checklist.to_html()}</details></div>"
        )


def _describe_defense(result: DenoiserResult) -> list[str]:
    """List what limits the gradient attacks on one denoiser."""
    notes = []
    if result.has_masked_stage:
        notes.append(
            "gradient masking: a stage has no useful gradient, so the attacks replaced its "
            f"backward pass ({', '.join(result.backward_passes)}). "
            "An adaptive attack may leave less."
        )
    elif result.masking and result.masking.image_count and not result.backward_passes:
        notes.append(
            "gradient masking: no backward pass has a gradient, so only black-box attacks could "
            "succeed. Its white-box accuracy is probably far too high."
        )
    if result.is_randomized:
        notes.append("the model is randomized, so each accuracy is a mean over new draws.")
    return notes
