"""A program that was written against a release keeps working. `launch/lint` checks the Rust side."""

import pytest
from check import problems


@pytest.mark.parametrize("interface", ["python", "command"])
def test_the_interface_is_the_stored_one(interface):
    assert problems(interface) == []
