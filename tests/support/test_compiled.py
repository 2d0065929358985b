import numba.core.caching

from nextopen.support.compiled import kernel


def test_a_kernel_runs_where_there_is_no_folder_for_its_cache(monkeypatch):
    def refuse(self):
        raise PermissionError

    monkeypatch.setattr(numba.core.caching._CacheLocator, "ensure_cache_path", refuse)
    assert kernel()(lambda value: 2 * value)(21) == 42
