"""Enforces the structure rules on src/, and tests the checker on generated crates."""

import subprocess
import sys
from pathlib import Path

import pytest

import module_graph
from module_graph import find_violations

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]


def write_crate(checkout: Path, sources: dict[str, str]) -> Path:
    for name, source in sources.items():
        file = checkout / "src" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(source)
    return checkout


def write_two_module_crate(checkout: Path, b_source: str) -> Path:
    """Writes a crate in which `a` imports from `b`, so that an edge from `b` to `a` is a cycle."""
    sources = {
        "lib.rs": "mod a; mod b; pub use a::A as Alias;",
        "a.rs": "use crate::b::B; pub struct A(B); pub fn build() {}",
        "b.rs": f"pub struct B; {b_source}",
    }
    return write_crate(checkout, sources)


def test_src_has_no_import_cycles_or_scattered_types() -> None:
    violations = find_violations(REPOSITORY_ROOT)
    assert not violations, "\n\n".join(violations)


@pytest.mark.parametrize(
    "b_source",
    [
        "use crate::a::A;",
        "use crate::{a::{self, A as Renamed}, b};",
        "use crate::Alias;",
        "use crate::a::{self}; fn f(_: a::A) {}",
        "use crate::a::*; fn f(_: A) {}",
        "fn f() { super::a::A::new(); }",
        "pub use crate::a::A; fn f(_: A) {}",
        "mod inline { use super::super::a::A; }",
        "const QUOTE: char = '\"'; fn f<'a>(_: &'a crate::a::A) {}",
        "#[cfg(test)] mod tests {} use crate::a::A;",
    ],
)
def test_cycle_is_reported_with_the_item_of_each_edge(tmp_path: Path, b_source: str) -> None:
    assert find_violations(write_two_module_crate(tmp_path, b_source)) == [
        "import cycle between 2 files:\n  src/a.rs -> src/b.rs: B\n  src/b.rs -> src/a.rs: A",
        "import cycle between 2 top-level modules:\n"
        "  a -> b: B (in src/a.rs)\n  b -> a: A (in src/b.rs)",
    ]


@pytest.mark.parametrize(
    "b_source",
    [
        "pub use crate::a::A;",
        "pub(crate) use crate::a::A; enum E { A(u8) }",
        "pub use crate::a::build; fn f(build: B) { build.build(); }",
        "// crate::a::A",
        "/* /* nested */ crate::a::A */",
        'const TEXT: &str = "\\" crate::a::A";',
        'const TEXT: &str = r#"" crate::a::A "#;',
        "#[cfg(test)] mod tests { use crate::a::A; }",
        "use other_crate::a::A;",
    ],
)
def test_source_without_a_dependency_adds_no_edge(tmp_path: Path, b_source: str) -> None:
    assert find_violations(write_two_module_crate(tmp_path, b_source)) == []


def test_cycle_between_parent_and_child_is_reported(tmp_path: Path) -> None:
    sources = {
        "lib.rs": "mod a;",
        "a/mod.rs": "mod child; pub struct Parent(child::Child);",
        "a/child.rs": "use super::Parent; pub struct Child;",
    }
    assert find_violations(write_crate(tmp_path, sources)) == [
        "import cycle between 2 files:\n"
        "  src/a/child.rs -> src/a/mod.rs: Parent\n  src/a/mod.rs -> src/a/child.rs: Child"
    ]


def test_top_level_cycle_is_reported_without_a_file_cycle(tmp_path: Path) -> None:
    sources = {
        "lib.rs": "mod a; mod b;",
        "a/mod.rs": "mod high; mod low; pub use low::Low;",
        "a/high.rs": "use crate::b::B;",
        "a/low.rs": "pub struct Low;",
        "b.rs": "pub struct B(crate::a::Low);",
    }
    assert find_violations(write_crate(tmp_path, sources)) == [
        "import cycle between 2 top-level modules:\n"
        "  a -> b: B (in src/a/high.rs)\n  b -> a: Low (in src/b.rs)"
    ]


def test_impl_files_are_counted_by_the_defining_file(tmp_path: Path) -> None:
    sources = {
        "lib.rs": "mod a; mod b; mod c; mod d; mod e;",
        "a.rs": "pub struct Pool<T>(T); impl<T> Pool<T> {} impl<T> Drop for Pool<T> {}",
        "b.rs": "use crate::a::Pool; impl<T: Fn() -> u8> From<T> for Pool<T> {}",
        "c.rs": "impl super::a::Pool<u8> {}",
        "d.rs": "struct Pool; impl Pool {}",
        "e.rs": "use crate::a::Pool; impl From<Pool<u8>> for u8 {} fn f(_: impl Into<Pool<u8>>) {}",
    }
    assert find_violations(write_crate(tmp_path, sources)) == []

    sources["e.rs"] += " impl Pool<u16> {}"
    assert find_violations(write_crate(tmp_path, sources)) == [
        "Pool (defined in src/a.rs) has impl blocks in 4 files, and the limit is 3:\n"
        "  src/a.rs\n  src/b.rs\n  src/c.rs\n  src/e.rs"
    ]


@pytest.mark.parametrize(("b_source", "expected_exit_code"), [("", 0), ("use crate::a::A;", 1)])
def test_exit_code_reports_violations(
    tmp_path: Path, b_source: str, expected_exit_code: int
) -> None:
    checkout = write_two_module_crate(tmp_path, b_source)
    command = [sys.executable, module_graph.__file__, str(checkout)]
    assert subprocess.run(command, capture_output=True).returncode == expected_exit_code
