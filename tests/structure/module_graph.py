"""Reports import cycles and types with scattered `impl` blocks in a checkout's Rust sources.

An edge goes from a file to the file that defines an item that it names, through any re-exports.
`mod` declarations, `pub use` declarations, comments, strings and `#[cfg(test)]` items are not
edges. A file that also uses an item that it re-exports does depend on that item.

The analysis is lexical: it does not expand macros or infer types, so a method call is not an edge.
"""

import argparse
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

MAX_IMPL_FILE_COUNT = 3

TOKEN_PATTERN = re.compile(
    r"""
      (?P<comment> //[^\n]* )
    | (?P<literal> [bc]?r(?P<hashes>\#*)".*?"(?P=hashes)
                 | [bc]?"(?:\\.|[^"\\])*"
                 | b?'(?:\\.[^']*|[^'\\])'
                 | '\w+ )
    | (?:r\#)?\w+ | :: | -> | /\* | \S
    """,
    re.VERBOSE | re.DOTALL,
)
BLOCK_COMMENT_DELIMITER = re.compile(r"/\*|\*/")
LITERAL = '""'
CFG_TEST = ["#", "[", "cfg", "(", "test", ")", "]"]
ITEM_KEYWORDS = {"const", "enum", "fn", "static", "struct", "trait", "type", "union"}
BRACKET_DEPTH_CHANGE = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}

type RustPath = tuple[str, ...]
# Maps a source node to its target nodes, and each target to the items that cause the edge.
type Graph = dict[str, dict[str, set[str]]]


@dataclass(eq=False)
class Module:
    """The names that a file or an inline `mod` block declares and uses."""

    file: str
    parent: Module | None
    children: dict[str, Module] = field(default_factory=dict)
    definitions: set[str] = field(default_factory=set)
    imports: dict[str, RustPath] = field(default_factory=dict)
    glob_imports: list[RustPath] = field(default_factory=list)
    references: set[RustPath] = field(default_factory=set)
    impl_types: set[RustPath] = field(default_factory=set)

    def get_root(self) -> Module:
        return self.parent.get_root() if self.parent else self

    def walk(self) -> Iterator[Module]:
        yield self
        for child in self.children.values():
            yield from child.walk()


@dataclass(frozen=True, order=True)
class Item:
    file: str
    name: str


def tokenize(source: str) -> list[str]:
    """Splits `source` into tokens, without comments and with a placeholder for each literal."""
    tokens = []
    offset = 0
    while match := TOKEN_PATTERN.search(source, offset):
        offset = match.end()
        if match[0] == "/*":
            depth = 1
            while depth and (delimiter := BLOCK_COMMENT_DELIMITER.search(source, offset)):
                depth += 1 if delimiter[0] == "/*" else -1
                offset = delimiter.end()
        elif not match["comment"]:
            tokens.append(LITERAL if match["literal"] else match[0].removeprefix("r#"))
    return tokens


def find_item_end(tokens: list[str], start: int) -> int:
    """Returns the index after the item, field or statement that begins at `start`."""
    depth = 0
    is_item = False
    for index in range(start, len(tokens)):
        token = tokens[index]
        is_item |= depth == 0 and token in {*ITEM_KEYWORDS, "impl"}
        depth += BRACKET_DEPTH_CHANGE.get(token, 0)
        if depth < 0:
            return index
        if depth == 0 and (token in (";", "}") or (token == "," and not is_item)):
            return index + 1
    return len(tokens)


def parse_use_tree(tokens: list[str]) -> Iterator[tuple[str, RustPath]]:
    """Yields the local name and the path of each leaf. The local name of a glob is `*`."""
    prefix_lengths = [0]
    path: list[str] = []
    previous = ""
    for token in [*tokens, ","]:
        if token == "{":
            prefix_lengths.append(len(path))
        elif token in (",", "}"):
            if previous not in (",", "{", "}"):
                if path[-1] == "*" or (path[-1] == "self" and len(path) > 1):
                    path.pop()
                yield (path[-1] if previous == "self" else previous), tuple(path)
            if token == "}":
                prefix_lengths.pop()
            del path[prefix_lengths[-1] :]
        elif token not in ("::", "as") and previous != "as":
            path.append(token)
        previous = token


def parse_path(tokens: list[str], start: int) -> RustPath:
    end = start + 1
    while tokens[end : end + 1] == ["::"] and tokens[end + 1].isidentifier():
        end += 2
    return tuple(tokens[start:end:2])


def parse_impl_type(tokens: list[str], start: int) -> RustPath:
    """Returns the path of the self type in the `impl` header that continues at `start`."""
    angle_depth = 0
    path: RustPath = ()
    for index in range(start, len(tokens)):
        token = tokens[index]
        angle_depth += (token == "<") - (token == ">")
        if angle_depth:
            continue
        if token in ("{", "where"):
            break
        if token == "for":
            path = ()
        elif not path and token.isidentifier() and token not in ("dyn", "mut"):
            path = parse_path(tokens, index)
    return path


def is_reference(tokens: list[str], index: int) -> bool:
    """Tells a path that names an item from a field, a method and a local variable."""
    token = tokens[index]
    previous = tokens[index - 1] if index else ""
    following = tokens[index + 1] if index + 1 < len(tokens) else ""
    is_range_end = tokens[index - 2 : index] == [".", "."]
    if not token.isidentifier() or previous in ("::", "fn", "$"):
        return False
    if previous == "." and not is_range_end:
        return False
    return token[0].isupper() or following in ("::", "(", "!")


def parse_module(module: Module, tokens: list[str], directory: Path, checkout: Path) -> None:
    """Fills `module` from `tokens`, and loads its child modules from `directory`."""
    depth = 0
    variant_depth = None
    index = 0
    while index < len(tokens):
        token = tokens[index]
        previous = tokens[index - 1] if index else ";"
        next_index = index + 1
        depth += BRACKET_DEPTH_CHANGE.get(token, 0)
        if token == "}" and variant_depth == depth + 1:
            variant_depth = None

        if tokens[index : index + len(CFG_TEST)] == CFG_TEST:
            next_index = find_item_end(tokens, index)
        elif token == "mod":
            next_index = find_item_end(tokens, index)
            name = tokens[index + 1]
            if tokens[index + 2] == "{":
                child = Module(module.file, module)
                parse_module(child, tokens[index + 3 : next_index - 1], directory / name, checkout)
                module.children[name] = child
            else:
                for file in (directory / f"{name}.rs", directory / name / "mod.rs"):
                    if file.exists():
                        module.children[name] = load_module(file, module, checkout)
        elif token == "use" and tokens[index + 1] != "<":
            next_index = tokens.index(";", index)
            is_reexport = previous in ("pub", ")")
            for name, path in parse_use_tree(tokens[index + 1 : next_index]):
                if name == "*":
                    module.glob_imports.append(path)
                else:
                    module.imports[name] = path
                if not is_reexport:
                    module.references.add(path)
        elif token == "impl" and previous in (";", "{", "}", "]", "unsafe"):
            module.impl_types.add(parse_impl_type(tokens, index + 1))
        elif token == "macro_rules":
            module.definitions.add(tokens[index + 2])
        elif token in ITEM_KEYWORDS:
            if token == "enum":
                variant_depth = depth + 1
            if depth == 0:
                module.definitions.add(tokens[index + 1])
        elif depth != variant_depth and is_reference(tokens, index):
            module.references.add(parse_path(tokens, index))
        index = next_index


def load_module(file: Path, parent: Module | None, checkout: Path) -> Module:
    module = Module(file.relative_to(checkout).as_posix(), parent)
    directory = file.parent if file.name in ("lib.rs", "mod.rs") else file.with_suffix("")
    parse_module(module, tokenize(file.read_text()), directory, checkout)
    return module


type Lookups = frozenset[tuple[Module, str]]


def resolve_name(module: Module, name: str, pending: Lookups) -> Iterator[Module | Item]:
    """Yields each meaning of `name` in `module`: a module and a function can share a name.

    `pending` holds the lookups in progress, which ends the recursion of circular imports.
    """
    if name == "crate":
        yield module.get_root()
    elif name == "self":
        yield module
    elif name == "super" and module.parent:
        yield module.parent
    if name in module.children:
        yield module.children[name]
    if name in module.definitions:
        yield Item(module.file, name)
    elif (module, name) not in pending:
        pending |= {(module, name)}
        if name in module.imports:
            yield from resolve_path(module, module.imports[name], pending)
        elif name not in ("crate", "self", "super", *module.children):
            for path in module.glob_imports:
                if (module, "*") not in pending:
                    for source in resolve_path(module, path, pending | {(module, "*")}):
                        if isinstance(source, Module):
                            yield from resolve_name(source, name, pending)


def resolve_path(
    module: Module, path: RustPath, pending: Lookups = frozenset(), is_qualified: bool = False
) -> list[Module | Item]:
    """Returns what `path` names in `module`, or nothing for a path into another crate."""
    if not path:
        return []
    name, remainder = path[0], path[1:]
    targets = list(resolve_name(module, name, pending))
    if not targets and is_qualified and name not in module.imports:
        return [resolve_macro_item(module, name)]
    for target in targets:
        if remainder and isinstance(target, Module):
            return resolve_path(target, remainder, pending, is_qualified=True)
    return targets


def resolve_macro_item(module: Module, name: str) -> Item:
    """Locates an item with no visible definition: an exported macro, or a macro's output."""
    if module.parent is None:
        for descendant in module.walk():
            if name in descendant.definitions:
                return Item(descendant.file, name)
    return Item(module.file, name)


def resolve_items(module: Module, paths: set[RustPath]) -> set[Item]:
    targets = (target for path in paths for target in resolve_path(module, path))
    return {target for target in targets if isinstance(target, Item)}


def build_file_graph(root: Module) -> Graph:
    graph: Graph = defaultdict(lambda: defaultdict(set))
    for module in root.walk():
        for item in resolve_items(module, module.references):
            if item.file != module.file:
                graph[module.file][item.file].add(item.name)
    return graph


def get_top_level_module(file: str) -> str:
    return file.split("/")[1].removesuffix(".rs")


def build_top_level_graph(file_graph: Graph) -> Graph:
    graph: Graph = defaultdict(lambda: defaultdict(set))
    for source_file, edges in file_graph.items():
        for target_file, names in edges.items():
            source, target = get_top_level_module(source_file), get_top_level_module(target_file)
            if source != target:
                graph[source][target] |= {f"{name} (in {source_file})" for name in names}
    return graph


def find_reachable_nodes(graph: Graph, start: str) -> set[str]:
    reachable: set[str] = set()
    stack = [start]
    while stack:
        successors = graph.get(stack.pop(), {}).keys() - reachable
        reachable |= successors
        stack += successors
    return reachable


def find_cycles(graph: Graph, node_kind: str) -> Iterator[str]:
    """Describes each strongly connected component that has more than one node."""
    reachable = {node: find_reachable_nodes(graph, node) for node in graph}
    components = {
        tuple(sorted(other for other in reachable[node] if node in reachable.get(other, ())))
        for node in graph
    }
    for component in sorted(components - {()}):
        lines = [f"import cycle between {len(component)} {node_kind}:"]
        lines += [
            f"  {source} -> {target}: {', '.join(sorted(names))}"
            for source in component
            for target, names in sorted(graph[source].items())
            if target in component
        ]
        yield "\n".join(lines)


def find_scattered_types(root: Module) -> Iterator[str]:
    impl_files: dict[Item, set[str]] = defaultdict(set)
    for module in root.walk():
        for item in resolve_items(module, module.impl_types):
            impl_files[item].add(module.file)
    for item, files in sorted(impl_files.items()):
        if len(files) > MAX_IMPL_FILE_COUNT:
            heading = (
                f"{item.name} (defined in {item.file}) has impl blocks in {len(files)} files, "
                f"and the limit is {MAX_IMPL_FILE_COUNT}:"
            )
            yield "\n  ".join([heading, *sorted(files)])


def find_violations(checkout: Path) -> list[str]:
    """Describes each violation in the library crate at `checkout`/src/lib.rs."""
    root = load_module(checkout / "src/lib.rs", None, checkout)
    file_graph = build_file_graph(root)
    return [
        *find_cycles(file_graph, "files"),
        *find_cycles(build_top_level_graph(file_graph), "top-level modules"),
        *find_scattered_types(root),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="the directory that contains src/lib.rs")
    checkout = parser.parse_args().checkout
    if not (checkout / "src/lib.rs").is_file():
        parser.error(f"{checkout / 'src/lib.rs'} does not exist")
    violations = find_violations(checkout)
    print("\n\n".join(violations) or "no import cycles and no scattered types")
    return 1 if violations else 0


if __name__ == "__main__":
    sys.exit(main())
