"""No module imports itself by way of others. import-linter misses a cycle through `__init__.py`."""

from graphlib import TopologicalSorter

import grimp


def test_there_is_no_import_cycle():
    graph = grimp.build_graph("cvd", "cvd_app", "cvd_core", "cvd_ray", "spark_etl", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    # A cycle raises CycleError, which names its modules.
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("cvd_core.study") < order.index("cvd_app.stages")
