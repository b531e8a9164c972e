"""The workload table: the ``WORKLOADS`` of every module in this package, by name."""

import importlib
import pkgutil

TABLE = {
    workload.name: workload
    for module in pkgutil.iter_modules(__path__)
    for workload in importlib.import_module(f"{__name__}.{module.name}").WORKLOADS
}
