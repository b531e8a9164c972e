"""scikit-learn's own tests of dictionary learning, from its wheel, on fastdl's names."""

from tests.support import ROOT, run_python

# They demand an error for positive codes from LARS or OMP, which fastdl computes.
REFUSE_POSITIVITY = {
    "test_dict_learning_lars_positive_parameter",
    "test_dict_learning_lars_code_positivity",
    "test_dict_learning_online_lars_positive_parameter",
    "test_sparse_encode_unavailable_positivity",
}

RUN = """
    import pytest
    import sklearn.decomposition

    import fastdl.estimators

    swapped = set(fastdl.estimators.__all__) & set(sklearn.decomposition.__all__)
    assert len(swapped) == 6
    for name in swapped:
        setattr(sklearn.decomposition, name, getattr(fastdl, name))

    class Outcomes:
        def pytest_runtest_makereport(self, item, call):
            assert item.module.SparseCoder is fastdl.SparseCoder
            if call.when == "call" or call.excinfo:
                cause = " ".join(call.excinfo.exconly().split()) if call.excinfo else "passed"
                outcomes.append(f"outcome {item.originalname} {cause}")

    outcomes = []
    module = "sklearn.decomposition.tests.test_dict_learning"
    options = ["--noconftest", "--tb=no", "-p", "no:cacheprovider", "-p", "no:benchmark"]
    pytest.main(["--pyargs", module, *options], plugins=[Outcomes()])
    print("", *outcomes, sep="\\n")
"""


def test_scikit_learns_own_suite(tmp_path):
    printed = run_python(RUN, cwd=tmp_path, PYTHONPATH=str(ROOT)).splitlines()
    outcomes = [line.split(" ", 2)[1:] for line in printed if line.startswith("outcome ")]
    unexcused = [
        (name, cause)
        for name, cause in outcomes
        if cause != "passed"
        and not (name in REFUSE_POSITIVITY and "DID NOT RAISE" in cause)
        and not cause.endswith("object has no attribute '_A'")  # Its private statistics.
    ]
    assert unexcused == []
    assert sum(cause == "passed" for _, cause in outcomes) >= 100
