"""The asv front end: a class of benchmarks for each workload."""

from functools import cache

from .workloads import TABLE


def _suite(workload):
    @cache  # asv calls setup before every sample.
    def warm_case():
        case = workload.build(**workload.full)
        return case, case.run()

    class Suite:
        version = workload.version
        timeout = 600

        def setup(self):
            if not workload.available():
                raise NotImplementedError  # asv's way to skip
            self.case, self.result = warm_case()

        def time_run(self):
            self.case.run()

        def peakmem_run(self):
            self.case.run()

        def track_quality(self):
            return float(self.case.quality(self.result))

        def track_iterations(self):
            return self.result.n_iter

        track_quality.unit = workload.measure
        track_iterations.unit = "iterations"

    if not workload.iterative:
        del Suite.track_iterations
    Suite.__name__ = workload.name
    return Suite


globals().update({name: _suite(workload) for name, workload in TABLE.items()})
