"""Every use of Ray's private API, each with the reason why no public one serves.

`pyproject.toml` caps Ray's version because of this file. Check it at each upgrade.
"""

import functools
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import ray


def reload_environment_settings() -> None:
    """Apply the variables for token authentication and for binding to loopback alone.

    Ray reads both once, at import, and the caller may have imported it before they were set.
    """
    from ray._private import ray_constants

    ray._raylet.Config.initialize("")  # type: ignore[attr-defined]
    ray_constants.ENABLE_RAY_CLUSTER = False


def disable_api_server() -> AbstractContextManager[None]:
    """Return a context in which `ray.init` does not start the API server.

    That process connects to cloud metadata addresses, even with the dashboard and usage statistics
    off. The only public way to stop it is a file in HOME, and changing HOME would also move the
    caches of every worker.
    """
    from ray._private.node import Node

    return _replace_attribute(Node, "start_api_server", lambda *args, **kwargs: None)


def disable_tune_runtime_env() -> AbstractContextManager[None]:
    """Return a context in which Tune's actors get no runtime environment.

    Tune always sets one, and has no option against it. Ray starts such actors through a shell
    command that fails if the path of the Python interpreter contains a space.
    """
    from ray.tune.execution.class_cache import _ActorClassCache

    return _replace_attribute(_ActorClassCache, "get", staticmethod(functools.cache(ray.remote)))


@contextmanager
def _replace_attribute(owner: type, name: str, replacement: object) -> Iterator[None]:
    original = vars(owner)[name]
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        setattr(owner, name, original)
