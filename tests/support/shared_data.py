"""The optional folder of real models beside the checkout. Tests that use it skip when it is missing."""

from pathlib import Path

import pytest

SHARED = Path(__file__).parents[3] / "shared"

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the models in ../shared")
