"""A contract for import-linter, which pyproject.toml switches on: no cycle between any modules.

Its own `acyclic_siblings` contract compares a package's children, so it misses a cycle through the package's
`__init__`. It also cannot see the names that an `__init__.pyi` stub loads lazily.
"""

import ast
import graphlib
import importlib.util
from pathlib import Path

from importlinter import Contract, ContractCheck, output

VERSION_IMPORT = "from nextopen import __version__"  # It reads a constant, and loads nothing lazily.


def stub_imports(root, modules):
    """For each package with a stub, the modules that its lazy names come from."""
    folder = Path(importlib.util.find_spec(root).submodule_search_locations[0])
    for package in modules:
        stub = folder.joinpath(*package.split(".")[1:], "__init__.pyi")
        for node in ast.parse(stub.read_text("utf-8")).body if stub.is_file() else ():
            if isinstance(node, ast.ImportFrom) and node.level:
                names = [node.module] if node.module else [alias.name for alias in node.names]
                yield from ((package, f"{package}.{name}") for name in names)


class NoCycles(Contract):
    """Fails if following imports from any module leads back to it."""

    def check(self, graph, verbose):
        def only_reads_the_version(importer, imported):
            details = graph.get_import_details(importer=importer, imported=imported)
            return all(detail["line_contents"] == VERSION_IMPORT for detail in details)

        imports = {
            module: {
                imported
                for imported in graph.find_modules_directly_imported_by(module)
                if not only_reads_the_version(module, imported)
            }
            for module in graph.modules
        }
        for package, imported in stub_imports(self.session_options["root_packages"][0], graph.modules):
            imports[package].add(imported)
        try:
            graphlib.TopologicalSorter(imports).prepare()
        except graphlib.CycleError as error:
            return ContractCheck(kept=False, metadata={"cycle": error.args[1][::-1]})
        return ContractCheck(kept=True)

    def render_broken_contract(self, check):
        output.print_error(" -> ".join(check.metadata["cycle"]))
