"""Jobs and their keys, the store, the scheduler, and the steps of a run."""
