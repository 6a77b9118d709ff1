"""Start or reach a Dask cluster, and check that it runs what this process does."""

import contextlib
import logging
import sys
import warnings
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from geostreamz.cluster.options import Cluster
from geostreamz.extras import needed
from geostreamz.messages import Error, about, describe

_SECONDS_TO_CONNECT = 10
_THREADS = 8  # so that a step that waits does not keep others from a worker
_PACKAGES = ("geostreamz", "distributed")


def connect(options: Cluster, count: int, exits: contextlib.ExitStack) -> tuple[Any, Any]:
    """Return a client, and the cluster if it can be scaled. `exits` closes what is not the user's."""
    with about("cluster"):
        distributed = needed("distributed", "dask")
    # Its advice, to load the data with Dask, is not for a stream.
    warnings.filterwarnings("ignore", "Sending large graph", UserWarning)
    if isinstance(options.dask, distributed.Client):
        return options.dask, None
    cluster = options.dask
    if cluster is None and not options.scheduler:
        cluster = exits.enter_context(_local(distributed, count))
    try:
        client = distributed.Client(cluster or options.scheduler, set_as_default=False, timeout=_SECONDS_TO_CONNECT)
    except (OSError, ValueError) as error:
        raise Error(
            f"the scheduler {options.scheduler or cluster} cannot be reached ({describe(error)}). Is it running there?"
        ) from None
    exits.callback(client.close)
    return client, cluster if options.workers and hasattr(cluster, "scale") else None


def _local(distributed: Any, count: int) -> Any:
    return distributed.LocalCluster(
        n_workers=count,
        threads_per_worker=_THREADS,
        processes=True,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        # Dask would pause or kill a worker at its share of memory, though a step's state cannot be spilled.
        memory_limit=None,
        # Or any user of this machine could have the workers run code.
        security=distributed.Security.temporary(),
        protocol="tls",
        silence_logs=logging.CRITICAL,
    )


def misfits(client: Any) -> dict[str, str | None]:
    """Return each worker and the scheduler, with how it differs from this process, if it does."""
    found = client.get_versions(packages=list(_PACKAGES))
    return {
        name: _misfit(versions) for name, versions in {"the scheduler": found["scheduler"], **found["workers"]}.items()
    }


def _misfit(found: Mapping[str, Any]) -> str | None:
    ours = {"Python": "{}.{}".format(*sys.version_info), **{name: version(name) for name in _PACKAGES}}
    theirs = {"Python": ".".join(found["host"]["python"].split(".")[:2]), **found["packages"]}
    for name, wanted in ours.items():
        if theirs.get(name) != wanted:
            has = f"{name} {theirs[name]}" if theirs.get(name) else f"no {name}"
            return f"has {has}, and this process has {name} {wanted}. Install the same everywhere."
    return None
