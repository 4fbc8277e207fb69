"""Tree ensembles whose `params` go to another library.

The boosting libraries pass over a name that they don't know, and prefer a main name to its aliases, so that one of
our defaults would beat a user's setting. Each name is therefore checked, and handed on as its main name.
"""

from abc import abstractmethod
from collections.abc import Mapping
from inspect import signature
from typing import Any, NamedTuple, Self

from nichelink._utils.checks import listing, require_count, require_key, warn
from nichelink.models._base import Model
from nichelink.models._settings import plain

SEED_ELSEWHERE = "Give the seed as the model's `random_state`, or as `rng` in tl.predict."
NO_EARLY_STOPPING = "No rows are set aside for stopping early. Set `n_estimators` instead."


class Vocabulary(NamedTuple):
    """The names of a library's settings."""

    main_names: Mapping[str, str]
    """For each name and alias. That of the number of trees is always ``"n_estimators"``."""
    refused: Mapping[str, str]
    """For each main name that can have no effect, what to tell the user."""


class Ensemble(Model):
    """A model of `n_estimators` trees, with the rest of its library's settings in `params`."""

    n_estimators: int
    params: Mapping[str, Any] | None

    @abstractmethod
    def _vocabulary(self) -> Vocabulary: ...

    @abstractmethod
    def _defaults(self, n_rows: int) -> dict[str, Any]:
        """Return our settings for a table of this size, under their main names."""

    def _library_params(self, n_rows: int) -> dict[str, Any]:
        """Return all that the library is told, with ``"n_estimators"``."""
        return self._defaults(n_rows) | self._given()

    def _check_settings(self) -> None:
        require_count("n_estimators", self._given()["n_estimators"], 1)

    def _given(self) -> dict[str, Any]:
        """Return the user's `params` under their main names, and the number of trees."""
        if not isinstance(self.params, Mapping | None):
            raise TypeError(f"`params` must be a dict of settings, such as {{'max_depth': 3}}, not {self.params!r}.")
        vocabulary = self._vocabulary()
        n_estimators = plain(self.n_estimators)
        given, spelt_as = {}, {}
        # The number of trees gives way to `params` only if it was left alone.
        if n_estimators != signature(type(self)).parameters["n_estimators"].default:
            given["n_estimators"] = n_estimators
            spelt_as["n_estimators"] = "n_estimators"

        for name, value in plain(self.params or {}).items():
            require_key(name, vocabulary.main_names, f"the `params` of {type(self).__name__}")
            main = vocabulary.main_names[name]
            if main in vocabulary.refused:
                raise ValueError(f"{type(self).__name__} can't take {name!r} in `params`. {vocabulary.refused[main]}")
            if main in given and given[main] != value:
                raise ValueError(
                    f"{spelt_as[main]}={given[main]!r} and {name}={value!r} give one setting of "
                    f"{type(self).__name__} twice. Keep only {main!r}."
                )
            given[main] = value
            spelt_as[main] = name
        return {"n_estimators": n_estimators} | given

    def settings(self) -> dict[str, Any]:
        """Return the settings, with no alias left in `params`.

        :meta private:
        """
        params = self._given()
        n_estimators = params.pop("n_estimators")
        return super().settings() | {"n_estimators": n_estimators, "params": params or None}

    def restore(self, stored: Mapping[str, Any]) -> Self:
        """Take stored settings, without those that the library passed over when the model was validated.

        Only results of format 1 hold any: they stored `params` as the user wrote them.

        :meta private:
        """
        super().restore(stored)
        vocabulary, params = self._vocabulary(), self.params or {}
        set_by_main_name = {*self._defaults(n_rows=0), *params}
        kept, passed_over = {}, []
        for name, value in params.items():
            main = vocabulary.main_names.get(name)
            if main is None or main in vocabulary.refused or (name != main and main in set_by_main_name):
                passed_over.append(name)
            else:
                kept[main] = value
        if passed_over:
            warn(f"The stored model is rebuilt without {listing(passed_over)}. To use them, run tl.predict again.")
        n_estimators = kept.pop("n_estimators", self.n_estimators)
        return self.set_params(n_estimators=n_estimators, params=kept or None)
