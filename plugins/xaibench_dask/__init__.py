"""`--workers` and `--cluster`, on Dask, which is an optional extra."""

from contextlib import AbstractContextManager

import xaibench
from xaibench.contracts import Workers
from xaibench.errors import need_extra


@xaibench.hookimpl
def xaibench_workers(
    count: int | None, address: str | None, versions: dict[str, str]
) -> AbstractContextManager[Workers]:
    need_extra("dask", "distributed")
    from xaibench_dask.cluster import connected

    return connected(count, address, versions)
