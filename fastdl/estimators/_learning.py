"""What the two learners share: scikit-learn's parameters, put in the words of `fastdl.learn`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastdl import _validation as check
from fastdl._results import Callback
from fastdl.estimators._base import Transformer, random_source
from fastdl.estimators._checks import split_missing
from fastdl.learning import Learned, learn


class Learning(Transformer):
    """A transformer whose atoms come from `fastdl.learn`."""

    n_components: int | None
    alpha: float
    fit_algorithm: str
    dict_init: ArrayLike | None
    positive_dict: bool
    random_state: check.RandomState
    callback: Callback | None
    verbose: int

    def _transform_alpha(self) -> float | None:
        # To OMP, alpha is a tolerance, which the lasso's penalty must not pass for.
        if self.transform_alpha is None and self.transform_algorithm != "omp":
            return self.alpha
        return self.transform_alpha

    def _options(self) -> dict[str, Any]:
        """The arguments of `Learner` that say what to learn."""
        codes: dict[str, Any] = {"alpha": check.number(self.alpha, "alpha", at_least=0)}
        if self.fit_algorithm == "omp":
            error = self.transform_alpha if self.transform_algorithm == "omp" else None
            codes = {"n_nonzero": self.transform_n_nonzero_coefs, "max_error": error}
        return codes | {
            "positive_codes": self.positive_code,
            "positive_atoms": self.positive_dict,
            "backend": self.backend,
            "n_jobs": self.n_jobs,
        }

    def _start(self) -> dict[str, Any]:
        """The arguments of `Learner` that say where to begin."""
        atoms, count = self.dict_init, self.n_components or self.n_features_in_
        if atoms is not None:
            atoms = check.host_array(atoms, "dict_init", 2)
            count = self.n_components or len(atoms)
            # The learner draws an atom in the place of each row of zeros.
            atoms = np.pad(atoms[:count], ((0, max(count - len(atoms), 0)), (0, 0)))
        source = random_source(self.random_state)
        return {"n_atoms": count, "dict_init": atoms, "random_state": source}

    def _learn(
        self,
        X: Any,
        n_steps: int,
        settled: Callable[[dict[str, Any]], bool] = lambda step: False,
        **schedule: Any,
    ) -> Learned:
        """Learn for `n_steps` or until `settled`, and set `components_`."""

        def stop(step: dict[str, Any]) -> bool:
            asked = self.callback is not None and self.callback(step)
            # To scikit-learn's users max_iter is a budget: ending here spares them a warning.
            return settled(step) or bool(asked) or step["n_iter"] == n_steps

        samples, mask = split_missing(X, self.allow_nan)
        start = self._start()
        result = learn(
            samples,
            mask=mask,
            max_iter=n_steps,
            callback=stop,
            verbose=bool(self.verbose),
            **start | self._options() | schedule,
        )
        atoms = result.state.dictionary
        untouched = not result.n_iter and self.dict_init is not None
        self.components_ = np.array(start["dict_init"] if untouched else atoms, atoms.dtype)
        return result
