from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tpuenv._internal.debian.index import Index
from tpuenv._internal.debian.package import Package, Relation, relations
from tpuenv._internal.debian.solver import Solver
from tpuenv.errors import FaultError


def index(*packages: str) -> Index:
    """Each is `NAME VERSION; Field: value; ...`."""
    text = ""
    for package in packages:
        head, *fields = package.split("; ")
        name, version = head.split()
        lines = [f"Package: {name}", f"Version: {version}", *fields, "Filename: f", "Size: 1"]
        text += "\n".join(lines) + f"\nSHA256: {'0' * 64}\n\n"
    return Index({"debian": text.encode()})


@pytest.mark.parametrize(
    ("packages", "expected"),
    [
        (["a 1~rc1", "a 1:0", "a 10"], "a 1:0"),
        (["a 1; Pre-Depends: b:any (<< 2)", "b 1", "b 2"], "a 1, b 1"),
        (["a 1; Depends: gone | b", "b 1"], "a 1, b 1"),
        (["a 1; Depends: b | c, d", "b 1", "c 1", "d 1; Depends: c"], "a 1, c 1, d 1"),
        (["a 1; Depends: b | c", "b 1; Breaks: a", "c 1"], "a 1, c 1"),
        (["a 1; Depends: v (>= 2)", "b 3; Provides: v", "c 1; Provides: v (= 2)"], "a 1, c 1"),
        (["a 1; Depends: v", "b 1; Provides: v", "c 1; Provides: v; Priority: required"], "a 1, c 1"),
        (["a 1; Provides: v; Conflicts: v"], "a 1"),
        (["a 1; Depends: b; Conflicts: b:i386", "b 1; Depends: a"], "a 1, b 1"),
    ],
)
def test_choices(packages: list[str], expected: str) -> None:
    assert ", ".join(map(str, Solver(index(*packages)).solve(["a"]))) == expected


@pytest.mark.parametrize(
    ("packages", "message"),
    [
        (["a 1; Conflicts: b", "b 2"], "a 1 conflicts with b 2"),
        (["a 1; Depends: c", "b 1; Provides: v", "c 1; Conflicts: v"], "c 1 conflicts with b 1"),
        (["a 1; Depends: b (>> 1)", "b 1"], r"a 1 needs b \(>> 1\), which the index doesn't have"),
    ],
)
def test_refusals_name_both_sides(packages: list[str], message: str) -> None:
    with pytest.raises(FaultError, match=message):
        Solver(index(*packages)).solve(["a", "b"])


def test_the_base_is_never_downgraded_or_removed() -> None:
    known = index("a 1; Depends: b (= 1)", "b 1", "b 2", "c 1; Conflicts: b")
    for name in "ac":
        with pytest.raises(FaultError):
            Solver(known, known.versions("b")[:1]).solve([name])


def test_a_previous_pin_gives_way_to_a_newer_base() -> None:
    known = index("a 1; Depends: b (= 1)", "a 2; Depends: b (= 2)", "b 1", "b 2")
    solver = Solver(known, known.versions("b")[:1], [known.versions(name)[1] for name in "ab"])
    assert list(map(str, solver.solve(["a"]))) == ["a 2", "b 2"]


NAMES = ["aa", "bb", "cc", "dd"]
name = st.sampled_from(NAMES)
relation = st.builds(Relation, name) | st.builds(
    Relation, name, st.sampled_from(["<<", "<=", "=", ">=", ">>"]), st.sampled_from("12")
)
field = st.lists(st.lists(relation, min_size=1, max_size=2).map(tuple), max_size=2).map(tuple)


def spell(groups: tuple[tuple[Relation, ...], ...]) -> str:
    return ", ".join(" | ".join(map(str, group)) for group in groups)


def sound(chosen: list[Package]) -> bool:
    met = all(any(p.meets(r) for p in chosen for r in group) for owner in chosen for group in owner.depends)
    clash = any(p.meets(r) for owner in chosen for r in owner.conflicts for p in chosen if p is not owner)
    return met and not clash and any(package.name == "aa" for package in chosen)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.lists(st.tuples(field, st.lists(relation, max_size=1)), min_size=8, max_size=8))
def test_the_solver_agrees_with_trying_every_set(rules: list[tuple]) -> None:
    assert all(relations(spell(depends)) == depends for depends, _ in rules)
    known = index(
        *(
            f"{name} {version}; Depends: {spell(depends)}; Conflicts: {spell((conflicts,))}"
            for (name, version), (depends, conflicts) in zip(product(NAMES, "12"), rules, strict=True)
        )
    )
    sets = product(*([None, *known.versions(name)] for name in NAMES))
    if any(sound([package for package in each if package]) for each in sets):
        assert sound(Solver(known).solve(["aa"]))
    else:
        with pytest.raises(FaultError):
            Solver(known).solve(["aa"])
