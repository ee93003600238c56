import os

import pytest

from armplan_compiler.bundle.build_cache import BuildCache
from armplan_compiler.errors import UsageError


@pytest.fixture
def cache(tmp_path):
    return BuildCache(tmp_path / "builds", limit_bytes=250)


def hundred_bytes(scratch):
    (scratch / "made").write_bytes(bytes(100))
    return scratch / "made"


def names(cache):
    return sorted(path.name for path in cache.folder.iterdir())


def test_the_least_recently_used_is_dropped(cache):
    with cache.in_use():
        for time, name in enumerate("ab"):
            os.utime(cache.product(name, hundred_bytes), (time, time))
    with cache.in_use():
        cache.product("a", lambda scratch: pytest.fail("it was built again"))
        cache.product("c", hundred_bytes)
    assert names(cache) == ["a", "c"]


def test_nothing_is_dropped_under_a_compile_that_is_running(cache):
    with cache.in_use():
        (cache.folder / "scratch").mkdir()
        with cache.in_use():
            for name in "abcd":
                cache.product(name, hundred_bytes)
        assert names(cache) == ["a", "b", "c", "d", "scratch"]
    assert len(names(cache)) == 2 and "scratch" not in names(cache)


def test_a_cache_that_cannot_be_written(cache):
    cache.folder.touch()
    with pytest.raises(UsageError, match="set XDG_CACHE_HOME"), cache.in_use():
        pass
