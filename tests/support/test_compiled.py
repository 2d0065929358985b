import subprocess
import sys

import numba.core.caching

from nextopen.support.compiled import kernel


def test_a_kernel_runs_where_there_is_no_folder_for_its_cache(monkeypatch):
    def refuse(self):
        raise PermissionError

    monkeypatch.setattr(numba.core.caching._CacheLocator, "ensure_cache_path", refuse)
    assert kernel()(lambda value: 2 * value)(21) == 42


def test_a_change_to_a_part_in_another_file_reaches_the_kernel(tmp_path):
    (tmp_path / "outer.py").write_text(
        "from inner import step\nfrom nextopen.support.compiled import kernel\n"
        "@kernel()\ndef run(value): return step(value)\n"
    )
    for factor in (2, 30):
        (tmp_path / "inner.py").write_text(
            f"from nextopen.support.compiled import part\n@part\ndef step(value): return {factor} * value\n"
        )
        command = [sys.executable, "-c", "import outer; print(outer.run(1))"]
        assert subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout == f"{factor}\n"
