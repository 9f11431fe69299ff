"""Jobs as the trials of one Ray Tune experiment, in synchronous rounds."""

import contextlib
import io
import logging
import math
import os
import signal
import tempfile
import threading
import time
from collections.abc import Iterator
from typing import Any

import ray
from ray import tune
from ray.tune.logger import JsonLoggerCallback

from advt_lib.core.progress import create_progress_bar
from advt_lib.execution.jobs import Job
from advt_lib.execution.ray_backend import cluster, private_api, workers
from advt_lib.execution.run import PlanRun

_METRIC = "final_score"
_MAX_FAILURES = 3
_TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",  # the store is the checkpoint
}


class _PlanSearcher(tune.search.Searcher):
    """Suggests the trials of a plan's current round, and no more until all have completed.

    The order of completion therefore cannot affect the search.
    """

    def __init__(self, run: PlanRun, mailbox: Any) -> None:
        super().__init__(metric=_METRIC, mode="max")
        self._run, self._mailbox, self._cache = run, mailbox, workers.ObjectRefCache()
        self._running: dict[str, Job] = {}
        self.error: Exception | None = None
        self.bar = create_progress_bar(run.label, len(run.pending))

    def suggest(self, trial_id: str) -> Any:
        if self.error or not self._run.pending:
            return self.FINISHED
        job = next((job for job in self._run.pending if job not in self._running.values()), None)
        if job is None:
            return None
        assert job.trial
        self._running[trial_id] = job
        # Tune writes a configuration to disk, so the images and the model go through the mailbox.
        ray.get(self._mailbox.put.remote(trial_id, self._cache.pack_job(job)))
        return dict(job.trial.config)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        if self.error or not (result or error):
            return
        try:
            if error:
                raise RuntimeError(
                    f"Trial {trial_id} exceeded max_failures={_MAX_FAILURES}. "
                    "Its worker may be out of memory."
                )
            (record,) = ray.get(self._mailbox.get_many.remote([f"{trial_id}/record"]))
            if isinstance(record, Exception):
                raise record
            job = self._running.pop(trial_id)
            self.bar.total = self.bar.n + len(self._run.pending) + job.remaining_job_count
            self._run.complete_job(job, record)
            self.bar.update()
        except Exception as exception:  # Tune would log it, and wait for the trial forever
            self.error = exception

    def save(self, checkpoint_path: str) -> None:
        """Do nothing: the store holds every finished trial."""


class _JobTrainable(tune.Trainable):
    def setup(self, config: dict, **options: Any) -> None:
        self._options = options

    def reset_config(self, new_config: dict) -> bool:
        return True

    def step(self) -> dict:
        mailbox = self._options["mailbox"]
        (job,) = ray.get(mailbox.get_many.remote([self.trial_id]))
        record: Any
        try:
            record = workers.execute_job(job, job_id=f"{self.trial_id}/progress", **self._options)
            metrics = job.trial.get_metrics(job.type.decode_result(record))
        except Exception as exception:  # Tune should retry dead workers, not a job's own errors
            record, metrics = exception, {_METRIC: math.nan}
        ray.get(mailbox.put.remote(f"{self.trial_id}/record", record))
        return {**metrics, "done": True}


def run_as_trials(run: PlanRun, device: str | None, threads: int | None) -> None:
    """Execute the jobs of `run` as Tune trials, and set `run.result_grid`.

    Every job needs a `trial`. `finish_run` describes `device` and `threads`.
    """
    mailbox = workers.get_mailbox()
    resources = workers.get_job_resources(run.round_size, device, threads)
    trainable = tune.with_parameters(
        _JobTrainable, device=device, threads=resources["cpu"], mailbox=mailbox
    )
    searcher = _PlanSearcher(run, mailbox)
    _stop_idle_workers()
    with tempfile.TemporaryDirectory() as directory, _isolate_tune(), searcher.bar:
        analysis = tune.run(
            trainable,
            metric=_METRIC,
            mode="max",
            search_alg=searcher,
            num_samples=-1,
            resources_per_trial=resources,
            reuse_actors=True,
            max_failures=_MAX_FAILURES,
            raise_on_failed_trial=False,
            storage_path=directory,
            trial_dirname_creator=lambda trial: trial.trial_id,
            callbacks=[JsonLoggerCallback()],  # the result grid reads its data frames from this log
            verbose=0,
        )
        run.result_grid = tune.ResultGrid(analysis)
    mailbox.clear.remote()
    if run.pending:  # after an interrupt, Tune releases its workers and returns
        raise searcher.error or KeyboardInterrupt


def _stop_idle_workers() -> None:
    """Tune cannot reuse the workers of tasks, and each holds 500 MB after importing torch."""
    final_task = ray.remote(max_calls=1)(lambda: time.sleep(0.2))
    ray.get([final_task.remote() for _ in range(cluster.get_core_count())])


@contextlib.contextmanager
def _isolate_tune() -> Iterator[None]:
    """Silence Tune's output, and afterwards restore the environment and the SIGINT handler."""
    logger = logging.getLogger("ray.tune")
    with contextlib.ExitStack() as stack:
        for name in _TUNE_ENVIRONMENT.keys() - os.environ.keys():
            os.environ[name] = _TUNE_ENVIRONMENT[name]
            stack.callback(os.environ.pop, name)
        stack.enter_context(private_api.disable_tune_runtime_env())
        stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT))
        yield
