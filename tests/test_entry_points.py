"""What every public function and method promises about its input."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.entry_points import ENTRIES, WITHOUT_INPUT, public_names
from tests.support import FAULTS, FORMS, TOLERANCE, assert_close

MATRICES = [(name, key) for name, entry in ENTRIES.items() for key in entry.matrices]
SEVERAL = [name for name, entry in ENTRIES.items() if len(entry.matrices) > 1]
each_matrix = pytest.mark.parametrize(("name", "key"), MATRICES)

NEVER_NEGATIVE = (
    "mu alpha tol l2 sigma max_error transform_alpha theta threshold coherence learning_rate step "
    "relative_bias forgetting m2 p max_iter"
)
NEVER_ZERO = "n_atoms n_components n_nonzero n_samples n_features batch_size patch_size n_jobs"

# scikit-learn's checks demand its own words for X.
SKLEARN_WORDS = {
    "no rows": "0 sample",
    "no columns": "0 feature",
    "2-D": "dim 3",
    "complex": "Complex",
    "real numbers": "strings",
    "sparse": "Sparse",
}


def is_supported(name, key, fault):
    """Whether what is a fault elsewhere has a meaning here."""
    codes = key == "codes" or (key == "X" and name.endswith("inverse_transform"))
    if fault == "masked":
        missing_entries = key == "X" or (key == "samples" and "mask" in ENTRIES[name].parameters)
        return missing_entries and not codes and not name.startswith(("Complete", "SparseAuto"))
    return fault == "sparse" and codes


def outcome(name, **changes):
    """The message with which the call is refused."""
    try:
        ENTRIES[name](**changes)
    except (TypeError, ValueError) as error:
        return str(error)
    return "accepted"


def test_the_table_holds_every_public_name():
    assert set(public_names()) == ENTRIES.keys() | WITHOUT_INPUT


@each_matrix
def test_any_form_gives_the_clean_answer_and_is_left_unchanged(name, key, tmp_path):
    entry = ENTRIES[name]
    clean, expected = entry.arguments[key].copy(), entry()
    assert expected
    assert_array_equal(entry.arguments[key], clean)
    for form, convert in FORMS.items():
        given = convert(clean.copy(), tmp_path)
        for part, wanted in zip(entry(**{key: given}), expected, strict=True):
            if part.dtype in (np.uint8, np.float16):  # A restored image keeps its dtype.
                near = wanted.clip(0, 255) if part.dtype == np.uint8 else wanted
                assert np.abs(part - near).max() <= 0.5, form
            else:
                assert_array_equal(part, wanted, form)
        assert_array_equal(np.asarray(given, float), clean, form)


@pytest.mark.parametrize("name", SEVERAL)
def test_the_dtype_of_the_other_arrays_makes_no_difference(name, dtype):
    entry = ENTRIES[name]
    lead = next((key for key in entry.matrices if key in ("samples", "X")), entry.matrices[0])
    single, double = (
        entry(
            **{k: entry.arguments[k].astype(dtype if k == lead else other) for k in entry.matrices}
        )
        for other in (np.float32, np.float64)
    )
    for part, wanted in zip(single, double, strict=True):
        assert_close(np.nan_to_num(part), np.nan_to_num(wanted), TOLERANCE[np.float32])


@each_matrix
def test_a_faulty_array_is_refused_by_name_and_cause(name, key):
    for fault, spoil in FAULTS.items():
        if is_supported(name, key, fault):
            continue
        spoiled = spoil(ENTRIES[name].arguments[key])
        if name == "image.inpaint" and fault in ("NaN", "infinity"):
            spoiled[-1] = spoiled[-1, -1]  # So that some of it is observed.
        pattern = f"{key}.*{fault}"
        if key == "X":
            pattern += f"|samples.*{fault}|{SKLEARN_WORDS.get(fault, pattern)}"
        elif key == "image" and fault == "2-D":
            pattern = "image.*channel_axis"
        assert re.search(pattern, outcome(name, **{key: spoiled})), fault


@pytest.mark.parametrize(("name", "key"), [each for each in MATRICES if each[0] in SEVERAL])
def test_mismatched_shapes_are_refused(name, key):
    message = outcome(name, **{key: ENTRIES[name].arguments[key][:, :-1]})
    assert re.search("features|shape|columns|components", message)
    assert re.search(rf"\b({key}|samples)\b", message, re.IGNORECASE)


@pytest.mark.parametrize("name", ENTRIES)
def test_a_bad_number_is_refused_by_name(name):
    takes = ENTRIES[name].parameters
    for keys, values in ((NEVER_NEGATIVE, (-1, np.nan)), (NEVER_ZERO, (0, 2.5))):
        for key in takes.intersection(keys.split()):
            for value in values:
                assert re.search(rf"\b{key} must", outcome(name, **{key: value})), (key, value)
    assert ENTRIES[name]()


@pytest.mark.parametrize(
    ("name", "key"),
    [
        (name, key)
        for name, entry in ENTRIES.items()
        for key in sorted(entry.parameters & {"n_atoms", "n_components", "n_samples", "n_features"})
        if name != "autoencoder.paper_constants"
    ],
)
def test_a_size_beyond_any_memory_is_refused_with_the_limit_or_the_need(name, key):
    starts = dict.fromkeys(ENTRIES[name].arguments.keys() & {"init", "dict_init"})
    with pytest.raises(
        (ValueError, MemoryError), match=rf"{key}.* at most|allocate [\d.]+ [TPE]iB"
    ):
        ENTRIES[name](**starts | {key: 10**14})
