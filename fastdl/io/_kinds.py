"""The saved format: each kind's entries, and the attributes that hold them today.

The names on the left are a promise, set out in docs/saving.md. When an attribute changes, change
what an entry maps to. When an entry must change, raise the version and translate the older ones.
"""

from typing import Literal, NamedTuple, TypeAlias


class Kind(NamedTuple):
    """A class, by a name that is imported only when needed, and how to take it apart."""

    location: str
    style: Literal["record", "stream", "estimator"]
    """A record's entries are its constructor's arguments. The others have ``parameters`` too."""
    entries: "dict[str, Entry]"


# A Python type; a kind; or an array's axes: h atoms, n features, and ? any length.
# The type dict is a group with any names.
Form: TypeAlias = type | Kind | str


class Entry(NamedTuple):
    attribute: str
    form: Form
    optional: bool = False


# They describe a process or a machine. code_init has no effect, and is as large as the samples.
UNSAVED_PARAMETERS = frozenset({"backend", "n_jobs", "verbose", "callback", "code_init"})

_STATE = {
    "sample_scale": Entry("scale", float),
    "seed": Entry("seed", int),
    "n_steps": Entry("n_steps", int),
    "n_rounds": Entry("n_rounds", int),
    "round_atoms": Entry("anchor", "hn"),
    "round_loss": Entry("round_loss", float),
}
_LEARNING_STATE = Kind(
    "fastdl.learning:State",
    "record",
    {
        "atoms": Entry("dictionary", "hn"),
        **_STATE,
        "curvature": Entry("curvature", "h?"),
        "warm_up": Entry("warm_up", float),
        "warm_alpha": Entry("warm_alpha", float),
        "progress": Entry("progress", float),
        "n_samples": Entry("n_samples", int),
        "round_energy": Entry("energy", "h"),
        "round_samples": Entry("round_samples", int),
        "last_loss": Entry("last_loss", float),
    },
)
_TRAINING_STATE = Kind(
    "fastdl.autoencoder:State",
    "record",
    {
        "atoms": Entry("weights", "hn"),
        **_STATE,
        "gradient_mean": Entry("mean", "hn"),
        "gradient_square": Entry("square", "hn"),
        "ages": Entry("age", "h?"),
        "gain": Entry("gain", float),
        "rate_share": Entry("heat", float),
        "round_progress": Entry("progress", float),
        "round_usage": Entry("usage", "h"),
        "round_energy": Entry("round_energy", float),
        "last_move": Entry("drift", "hn"),
        "last_error": Entry("error", float),
    },
)

_RESULT = {
    "atoms": Entry("dictionary", "hn"),
    "converged": Entry("converged", bool),
    "stop_reason": Entry("stop_reason", str),
    "n_iter": Entry("n_iter", int),
    "history": Entry("history", dict),
}
_FEATURES = {
    "n_features": Entry("n_features_in_", int, optional=True),
    "feature_names": Entry("feature_names_in_", list, optional=True),
}
_FITTED = _FEATURES | {
    "atoms": Entry("components_", "hn"),
    "n_iter": Entry("n_iter_", int, optional=True),
}


def _estimator(name: str, entries: dict[str, Entry]) -> dict[str, Kind]:
    return {name: Kind(f"fastdl.estimators:{name}", "estimator", entries)}


# The estimators come last, so that finding any other kind does not import scikit-learn.
KINDS: dict[str, Kind] = {
    "LearningState": _LEARNING_STATE,
    "Learner": Kind("fastdl:Learner", "stream", {"state": Entry("state", _LEARNING_STATE)}),
    "Learned": Kind(
        "fastdl.learning:Learned", "record", _RESULT | {"state": Entry("state", _LEARNING_STATE)}
    ),
    "TrainingState": _TRAINING_STATE,
    "Trainer": Kind(
        "fastdl.autoencoder:Trainer", "stream", {"state": Entry("state", _TRAINING_STATE)}
    ),
    "Training": Kind(
        "fastdl.autoencoder:Training",
        "record",
        _RESULT | {"network": Entry("network", dict), "state": Entry("state", _TRAINING_STATE)},
    ),
    "Recovery": Kind(
        "fastdl.sphere:Recovery",
        "record",
        _RESULT
        | {
            "rank": Entry("rank", int),
            "filters": Entry("filters", "hn"),
            "thresholds": Entry("thresholds", "h"),
            "exact": Entry("exact", "h"),
        },
    ),
    **_estimator("SparseCoder", _FEATURES | {"n_atoms": Entry("n_components_", int, True)}),
    **_estimator("DictionaryLearning", _FITTED | {"errors": Entry("error_", "?")}),
    **_estimator(
        "MiniBatchDictionaryLearning",
        _FITTED | {"n_steps": Entry("n_steps_", int), "state": Entry("state_", _LEARNING_STATE)},
    ),
    **_estimator(
        "CompleteDictionaryLearning",
        _FITTED
        | {
            "rank": Entry("n_components_", int),
            "filters": Entry("filters_", "hn"),
            "thresholds": Entry("thresholds_", "h"),
            "exact": Entry("exact_", "h"),
        },
    ),
    **_estimator(
        "SparseAutoencoder",
        _FITTED
        | {
            "network": Entry("network_", dict),
            "n_steps": Entry("n_steps_", int),
            "state": Entry("state_", _TRAINING_STATE),
        },
    ),
}
