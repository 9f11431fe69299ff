"""The job engine: cached jobs, the plans that compose them, and the backends that run them."""

from advt_lib.execution.backends import finish_run, run_plan
from advt_lib.execution.jobs import Job, JobType, TuneTrial
from advt_lib.execution.plans import (
    Plan,
    gather,
    gather_by_name,
    map_result,
    plan_job,
    plan_value,
)
from advt_lib.execution.run import PlanRun, StorePath

__all__ = [
    "Job",
    "JobType",
    "Plan",
    "PlanRun",
    "StorePath",
    "TuneTrial",
    "finish_run",
    "gather",
    "gather_by_name",
    "map_result",
    "plan_job",
    "plan_value",
    "run_plan",
]
