"""The state of a running plan, and the lookup of its jobs in the store."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from advt_lib import store
from advt_lib.execution.fingerprint import Fingerprinter
from advt_lib.execution.jobs import Job
from advt_lib.execution.plans import Plan
from advt_lib.store import Record

type StorePath = str | os.PathLike[str]

# Part of every key. Increment it with any change that gives other results from the same inputs.
REVISION = 1


class PlanRun[T]:
    """A plan, advanced as far as the stored results allow. A backend executes the pending jobs.

    Args:
        plan: The plan to run.
        directory: The store, or None to cache nothing.

    Attributes:
        pending: The unfinished jobs of the current round. It is empty once the plan has ended.
        value: The plan's value, once it has ended.
        finished_count: The number of finished jobs, stored ones included.
        result_grid: Ray Tune's `ResultGrid`, if Tune ran the jobs.
    """

    value: T

    def __init__(self, plan: Plan[T], directory: StorePath | None = None) -> None:
        self._plan, self._fingerprinter = plan, Fingerprinter()
        self._directory = None if directory is None else Path(directory).expanduser().absolute()
        self._records: dict[Job, Record] = {}
        self._round: list[Job] = []
        self.pending: list[Job] = []
        self.finished_count = 0
        self.result_grid: Any = None
        self._advance(None)

    @property
    def round_size(self) -> int:
        """The number of jobs that backends get in the current round, finished ones included."""
        return sum(not job.type.runs_in_driver for job in self._round)

    @property
    def label(self) -> str:
        """The kinds of the pending jobs, for a progress bar."""
        return ", ".join(dict.fromkeys(job.type.kind for job in self.pending))

    def check_store(self) -> None:
        """Raise PermissionError if the results of the pending jobs could not be stored."""
        if self.pending and self._directory:
            self._directory.mkdir(parents=True, exist_ok=True)
            if not os.access(self._directory, os.W_OK):
                raise PermissionError(f"The store {self._directory} is not writable.")

    def complete_job(self, job: Job, record: Record) -> None:
        """Store the `record` of a pending `job`. The last job of a round starts the next round."""
        self._save_record(job, record)
        self._records[job] = record
        self.pending.remove(job)
        self.finished_count += 1
        if not self.pending:
            self._advance(self._decode_results())

    def _advance(self, results: Any) -> None:
        while True:
            try:
                self._round = self._plan.send(results)
            except StopIteration as stop:
                self.value = stop.value
                return
            records = {job: self._find_record(job) for job in self._round}
            self._records = {job: record for job, record in records.items() if record is not None}
            self.pending = [job for job in self._round if job not in self._records]
            self.finished_count += self.round_size - len(self.pending)
            if self.pending:
                break
            results = self._decode_results()
        for job in self.pending:
            if job.type.is_resumable and self._directory:
                job.arguments["checkpoint"] = self._get_path(job, ".checkpoint")

    def _decode_results(self) -> list[Any]:
        return [job.type.decode_result(self._records[job]) for job in self._round]

    def _find_record(self, job: Job) -> Record | None:
        record = store.load(self._get_path(job)) if self._directory else None
        if record is None and job.type.runs_in_driver:
            record = job.execute()
            with suppress(OSError):  # a complete store may be read-only
                self._save_record(job, record)
        return record

    def _save_record(self, job: Job, record: Record) -> None:
        if self._directory:
            record["origin"]["inputs"] = {k: self._summarize_input(v) for k, v in job.key.items()}
            store.save(self._get_path(job), record)
            self._get_path(job, ".checkpoint").unlink(missing_ok=True)

    def _get_path(self, job: Job, suffix: str = "") -> Path:
        assert self._directory
        get_digest = self._fingerprinter.get_digest
        inputs = [f"{name}={get_digest(value)}" for name, value in sorted(job.key.items())]
        key = hashlib.sha256(repr([REVISION, job.type.kind, inputs]).encode()).hexdigest()[:32]
        return self._directory / job.type.kind / f"{key}{suffix}.safetensors"

    def _summarize_input(self, value: object) -> str:
        """Describe an input for the provenance: parameters in full, data and weights by digest."""
        if isinstance(value, nn.Module) and not value.state_dict():
            return repr(value)
        if isinstance(value, Tensor | nn.Module | dict):
            return f"{type(value).__name__} {self._fingerprinter.get_digest(value)[:16]}"
        return value if isinstance(value, str) else repr(value)
