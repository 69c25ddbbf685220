"""The process from which a private Spark forks its Python workers.

It is PySpark's own, after the imports that every worker would otherwise repeat.
"""

import gc
import runpy
import sys

if __name__ == "__main__":
    # Spark puts a zipped PySpark first on the path, which Python would compile at every start.
    sys.path.sort(key=lambda entry: entry.endswith((".zip", ".jar")))
    import pyspark.worker  # noqa: F401

    import spark_etl.sources.records  # noqa: F401

    # A worker collects its garbage after every task, and need not search the imports for any.
    gc.freeze()
    runpy.run_module("pyspark.daemon", run_name="__main__")
