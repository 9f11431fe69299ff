"""Jobs as Ray tasks. Ray schedules them, and retries those of a worker that dies."""

import uuid

import ray

from advt_lib.core.progress import create_progress_bar
from advt_lib.execution.ray_backend import workers
from advt_lib.execution.run import PlanRun
from advt_lib.store import Record

_cpu_task = ray.remote(workers.execute_job)
# A process stays bound to the first GPU that it uses, so each GPU job gets a new process.
_gpu_task = ray.remote(max_calls=1)(workers.execute_job)


def run_as_tasks(run: PlanRun, device: str | None, threads: int | None) -> None:
    """Execute the jobs of `run` as Ray tasks. `finish_run` describes `device` and `threads`."""
    cache, mailbox = workers.ObjectRefCache(), workers.get_mailbox()
    while jobs := list(run.pending):
        # Finished jobs count too: a resumed run must use the same threads, to round identically.
        resources = workers.get_job_resources(run.round_size, device, threads)
        task = (_gpu_task if resources["gpu"] else _cpu_task).options(
            num_cpus=resources["cpu"], num_gpus=resources["gpu"]
        )
        job_ids = {job: uuid.uuid4().hex for job in jobs}
        running = {
            task.remote(cache.pack_job(job), device, resources["cpu"], mailbox, job_ids[job]): job
            for job in jobs
        }
        try:
            with create_progress_bar(run.label, len(jobs)) as bar:
                while running:
                    for ref in ray.wait(list(running), timeout=1)[0]:
                        run.complete_job(running.pop(ref), _get_record(ref))
                    running_ids = [job_ids[job] for job in running.values()]
                    fractions = ray.get(mailbox.get_many.remote(running_ids))
                    bar.update(len(jobs) - len(running) + sum(filter(None, fractions)) - bar.n)
        finally:
            for ref in running:
                ray.cancel(ref, force=True)


def _get_record(ref: ray.ObjectRef) -> Record:
    try:
        return ray.get(ref)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error  # the job's own exception, as in the calling process
