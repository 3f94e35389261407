"""The value of the `leakguard` fixture."""

from functools import partial
from typing import Any

import pytest

import leakguard
from leakguard import testing
from leakguard.runtime.assertions.optimism import MAX_OPTIMISM


class LeakguardFixture:
    """The functions of `leakguard.testing`, with defaults from pytest's configuration."""

    assert_chance_on_null_data = staticmethod(testing.assert_chance_on_null_data)
    assert_chance_on_shuffled_labels = staticmethod(testing.assert_chance_on_shuffled_labels)
    assert_no_label_proxy = staticmethod(testing.assert_no_label_proxy)
    assert_no_near_duplicates = staticmethod(testing.assert_no_near_duplicates)
    assert_no_shared_groups = staticmethod(testing.assert_no_shared_groups)
    assert_no_shared_rows = staticmethod(testing.assert_no_shared_rows)
    assert_similar_class_shares = staticmethod(testing.assert_similar_class_shares)
    assert_sound_split = staticmethod(testing.assert_sound_split)
    assert_train_before_test = staticmethod(testing.assert_train_before_test)
    watch = staticmethod(testing.watch)

    def __init__(self, config: pytest.Config) -> None:
        try:
            configured_value = config.getini("leakguard_max_optimism")
            max_optimism = MAX_OPTIMISM if configured_value is None else float(configured_value)
        except (TypeError, ValueError) as error:
            message = f"leakguard_max_optimism must be a number: {error}"
            raise pytest.fail.Exception(message, pytrace=False) from None
        self.assert_low_optimism = partial(testing.assert_low_optimism, max_optimism=max_optimism)
        self.assert_audit_passes = partial(testing.assert_audit_passes, max_optimism=max_optimism)

    def __getattr__(self, name: str) -> Any:
        """Forward `name` to the `leakguard` package, which the fixture shadows in a test."""
        if name not in leakguard.__all__:
            raise AttributeError(f"the leakguard fixture has no {name!r}", name=name, obj=self)
        return getattr(leakguard, name)
