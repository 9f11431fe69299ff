"""Running a plan in the calling process or on Ray. Ray is imported only if there is a job."""

from functools import partial

from torch import nn
from tqdm import tqdm

from advt_lib.core.progress import create_progress_bar, listen_to_progress
from advt_lib.core.state import get_device_and_dtype
from advt_lib.execution.plans import Plan
from advt_lib.execution.ray_backend import cluster
from advt_lib.execution.run import PlanRun, StorePath


def run_plan[T](
    plan: Plan[T],
    store: StorePath | None = None,
    ray: bool | str = False,
    model: nn.Module | None = None,
) -> T:
    """Run a plan to its end.

    Args:
        plan: The plan to run.
        store: The directory in which results are cached, or None.
        ray: See `finish_run`.
        model: If given, the jobs run on the type of device that this model is on.

    Returns:
        The plan's value.
    """
    device = None if model is None else get_device_and_dtype(model)[0].type
    return finish_run(PlanRun(plan, store), ray, device=device)


def finish_run[T](
    run: PlanRun[T],
    ray: bool | str = False,
    *,
    device: str | None = None,
    threads: int | None = None,
    use_tune: bool = False,
) -> T:
    """Execute the jobs of a run that are not stored.

    Args:
        run: The run to finish.
        ray: False or "off" for the calling process, True or "local" for this machine's cores and
            GPUs, or the address of a cluster.
        device: The type of device for the jobs' models. None leaves them where they are.
        threads: The threads of each job on Ray. By default the cores are divided evenly.
        use_tune: If True, Ray runs the jobs as Tune trials, and `run.result_grid` is set.

    Returns:
        The plan's value.
    """
    run.check_store()
    if not run.pending or ray in (False, "off"):
        _run_in_process(run, device)
        return run.value
    cluster.connect("local" if ray is True else str(ray))
    from advt_lib.execution.ray_backend import tasks, trials

    (trials.run_as_trials if use_tune else tasks.run_as_tasks)(run, device, threads)
    return run.value


def _run_in_process(run: PlanRun, device: str | None) -> None:
    while jobs := list(run.pending):
        with create_progress_bar(run.label, len(jobs)) as bar:
            for index, job in enumerate(jobs):
                with listen_to_progress(partial(_set_progress, bar, index)):
                    record = job.execute(device)
                run.complete_job(job, record)
                _set_progress(bar, index, 1)


def _set_progress(bar: tqdm, finished_count: int, fraction: float) -> None:
    bar.update(finished_count + fraction - bar.n)
