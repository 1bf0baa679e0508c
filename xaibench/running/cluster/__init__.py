"""Explaining on Dask workers, which need no shared disk and never write the store."""
