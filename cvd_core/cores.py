"""How many processor cores this process may use."""


def usable_cores() -> int:
    """The cores left after Slurm, taskset or a container's quota has had its say."""
    import joblib

    return joblib.cpu_count()
