"""The order of modules that docs/architecture.md gives."""

import ast
import re
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[1]
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.glob("organic_fast/**/*.py")
}


def imported_by(module):
    """The package's modules that it imports when it runs, even inside a function. Annotations do not count."""
    path = FILES[module]
    package = ".".join(path.relative_to(ROOT).parts[:-1])
    tree = ast.parse(path.read_text())
    tree.body = [node for node in tree.body if not ast.unparse(node).startswith("if TYPE_CHECKING")]
    found = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            found |= {name if (name := f"{source}.{alias.name}") in FILES else source for alias in node.names}
    return found & set(FILES)


IMPORTS = {module: imported_by(module) for module in FILES}


def test_a_module_imports_only_from_those_above_it():
    table = (ROOT / "docs" / "architecture.md").read_text().partition("\n## ")[0]
    order = [
        name for cell in re.findall(r"^\| (`.*?) \|", table, re.MULTILINE) for name in re.findall(r"`(\w+)/`", cell)
    ]
    assert set(order) == {path.parent.name for path in ROOT.glob("organic_fast/*/__init__.py")}

    def layer(module):
        """The helpers beside the packages come before all of them."""
        name = module.removeprefix("organic_fast.").partition(".")[0]
        return order.index(name) if name in order else -1

    wrong = [
        (module, target)
        for module, targets in IMPORTS.items()
        for target in targets
        if layer(target) > layer(module) and not module.startswith(("organic_fast.__main__", "organic_fast.io.plots"))
    ]
    assert wrong == []


def test_no_modules_import_each_other_in_a_cycle():
    assert len(list(TopologicalSorter(IMPORTS).static_order())) == len(FILES)
