"""Plans, and the functions that compose them.

A plan is a generator that yields a round of independent jobs, is sent their results, and returns a
value. It only schedules. The same plan therefore runs in the calling process or on Ray, resumes
from a store, and shares its rounds with the plans of other folds.
"""

from collections.abc import Callable, Generator, Iterable, Mapping
from typing import Any

from advt_lib.execution.jobs import Job

type Plan[T] = Generator[list[Job[Any]], list[Any], T]


def plan_job[R](job: Job[R]) -> Plan[R]:
    """Create the plan that runs `job` and returns its result."""
    (result,) = yield [job]
    return result


def plan_value[T](value: T) -> Plan[T]:
    """Create the plan that runs no job and returns `value`."""
    yield from ()
    return value


def map_result[T, U](plan: Plan[T], function: Callable[[T], U]) -> Plan[U]:
    """Create the plan that runs `plan` and returns `function` of its value."""
    return function((yield from plan))


def gather[T](items: Iterable[Plan[T] | Job[T]]) -> Plan[list[T]]:
    """Create the plan that runs several plans or jobs concurrently.

    Args:
        items: The plans or jobs. The iterable is consumed at the call.

    Returns:
        A plan whose rounds hold the jobs of all items, and whose value lists their values in order.
    """
    return _interleave([plan_job(item) if isinstance(item, Job) else item for item in items])


def gather_by_name[K, T](items: Mapping[K, Plan[T] | Job[T]]) -> Plan[dict[K, T]]:
    """Like `gather`, for a mapping. The plan's value has the keys of `items`."""
    return map_result(gather(items.values()), lambda values: dict(zip(items, values)))


def _interleave[T](plans: list[Plan[T]]) -> Plan[list[T]]:
    values: list[Any] = [None] * len(plans)
    results_by_plan: dict[int, Any] = dict.fromkeys(range(len(plans)))
    while True:
        rounds = {}
        for index, results in results_by_plan.items():
            try:
                rounds[index] = plans[index].send(results)
            except StopIteration as stop:
                values[index] = stop.value
        if not rounds:
            return values
        results = iter((yield [job for jobs in rounds.values() for job in jobs]))
        results_by_plan = {index: [next(results) for _ in jobs] for index, jobs in rounds.items()}
