"""Expands a grid into trials, and names the directories that trials share."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product
from typing import Any

from skipstream.errors import InputError
from skipstream.orchestration.registry import STAGES
from skipstream.settings import Settings, build_settings, remove_added_defaults, validate_keys
from skipstream.storage.metadata import compute_fingerprint

MAX_TRIAL_COUNT = 1000


@dataclass(frozen=True)
class Trial:
    # The validated value of each key of the grid.
    parameters: dict[str, Any]
    # Every setting that was given or inherited, including `parameters`.
    overrides: dict[str, Any]
    settings: Settings

    @property
    def label(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.parameters.items())

    @cached_property
    def stage_ids(self) -> dict[str, str]:
        """An id for each enabled stage. Trials with the same id share that stage's tables.

        An id only selects a directory. Fingerprints decide whether its tables are up to date.
        """
        flat_settings = remove_added_defaults(self.settings.to_flat_dict())
        stage_ids, stage_id = {}, ""
        for stage in STAGES:
            if not stage.get_enabled_table_names(self.settings):
                continue
            values = {key: v for key, v in flat_settings.items() if stage.depends_on_setting(key)}
            if stage.name == "pairs":
                values["train.epochs"] = self.settings.draw_count
            elif stage.reads_corpus and self.settings.input.format == "events":
                values["seed"] = self.settings.seed  # It orders simultaneous events.
            stage_ids[stage.name] = stage_id = compute_fingerprint(stage_id, values)[:12]
        return stage_ids


def expand_grid(grid: Mapping[str, Any], overrides: Mapping[str, Any]) -> list[Trial]:
    """Return one trial per distinct combination of the values in `grid`, on top of `overrides`."""
    values_by_key = _validate_grid(grid)
    trials: dict[str, Trial] = {}
    for values in product(*values_by_key.values()):
        grid_overrides = validate_keys(dict(zip(values_by_key, values, strict=True)))
        trial_overrides = {**overrides, **grid_overrides}
        settings = build_settings(trial_overrides)
        flat_settings = settings.to_flat_dict()
        parameters = {key: flat_settings[key] for key in values_by_key}
        trials.setdefault(repr(parameters), Trial(parameters, trial_overrides, settings))
    _check_stages_are_enabled(list(trials.values()))
    return list(trials.values())


def _validate_grid(grid: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Return the values of `grid` by dotted key."""
    if not isinstance(grid, Mapping) or not grid:
        raise InputError(f"grid={grid!r} has no key; pass a mapping, such as {{'dim': [16, 32]}}")
    values_by_key: dict[str, list[Any]] = {}
    for name, values in grid.items():
        if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
            raise InputError(f"grid: {name}={values!r} is not a list; pass a list of values")
        (key,) = validate_keys({name: ""}, "grid: ")
        if key in values_by_key:
            raise InputError(f"grid: {key} occurs twice; list all its values once")
        if not any(stage.depends_on_setting(key) for stage in STAGES):
            raise InputError(f"grid: {key} does not affect the model; pass it with --set")
        values_by_key[key] = list(islice(values, MAX_TRIAL_COUNT + 1))
        if not values_by_key[key]:
            raise InputError(f"grid: {key} has no values; pass at least one")
    if math.prod(map(len, values_by_key.values())) > MAX_TRIAL_COUNT:
        raise InputError(
            f"grid is above the limit of {MAX_TRIAL_COUNT:,} trials; remove keys or values"
        )
    return values_by_key


def _check_stages_are_enabled(trials: Sequence[Trial]) -> None:
    """Reject a key whose stage runs in no trial, because all its values give the same model."""
    enabled_stages = [s for s in STAGES if any(s.name in trial.stage_ids for trial in trials)]
    for key in trials[0].parameters:
        if not any(stage.depends_on_setting(key) for stage in enabled_stages):
            raise InputError(
                f"grid: {key} has no effect with phrases.passes=0; set phrases.passes >= 1"
            )
