"""What lasts for a task and what for a worker, as `docs/state.md` says."""
