"""Limits of size and nesting: what is counted, and what each refusal says."""

import json
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from raywarden.platform import bounds, budget
from raywarden.platform.bounds import MIB, Limit, OutOfBounds, TooDeep, TooMany, cost_of
from raywarden.platform.safe_yaml import BadYaml, load_documents
from raywarden.serve.config import BadServeConfig, parse_config
from raywarden.worker_groups.manifests import pair_up
from tests.support.large import costliest

TEXTS = st.text('\\"[]{},a\n', max_size=6)
VALUES = st.recursive(
    st.none() | st.integers() | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=8,
)
ANY = Limit(MIB, MIB)


def count(value):
    if not isinstance(value, list | dict):
        return 1
    return 1 + max(1, sum(map(count, value.values() if isinstance(value, dict) else value)))


@settings(max_examples=100)
@given(VALUES, st.integers(1, 9))
def test_values_are_counted_outside_strings_wherever_a_piece_ends(value, piece):
    source = json.dumps(value).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bounds, "_CHUNK", piece)
        cost_of(source, Limit(MIB, count(value)))
        with pytest.raises(TooMany):
            cost_of(source, Limit(MIB, count(value) - 1))


def test_json_and_yaml_may_be_equally_deep():
    deepest = "[" * 100 + "]" * 100
    cost_of(deepest.encode(), ANY)
    assert list(load_documents(deepest, most_values=1000)) == [json.loads(deepest)]
    with pytest.raises(TooDeep):
        cost_of(f"[{deepest}]".encode(), ANY)
    for source in (f"[{deepest}]", f"- &a {deepest[1:-1]}\n- [*a]"):
        with pytest.raises(TooDeep):
            list(load_documents(source, most_values=1000))


@pytest.mark.parametrize(
    "source",
    [
        costliest(200_000, 10_000),
        b"[%b0]" % (b"{}," * 10_000),
        b'["%b\\ud83d\\ude00"]' % (b"a" * 99),
    ],
    ids=range(3),
)
def test_the_estimate_covers_what_decoding_takes(source):
    tracemalloc.start()
    decoded = msgspec.json.decode(source)
    taken = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert decoded
    assert taken <= cost_of(source, ANY)


def test_anchors_and_merges_mean_what_they_do_to_pyyaml():
    source = """
    a: &a {x: 1, w: [&s text, *s]}
    b: &b {x: 2, z: !!str 3}
    c: {x: 0, <<: *b}
    d: {<<: [*a, *b], *s : ~}
    """
    assert list(load_documents(source, most_values=100)) == [yaml.safe_load(source)]


@pytest.mark.parametrize(
    "source",
    ["&a [*a]", "{[a]: b}", "<<: 1", "a: <<", "!x a", "!!int 1:1", "!!set {a}", "\ud800"],
    ids=range(8),
)
def test_yaml_that_is_no_json_is_refused(source):
    with pytest.raises(BadYaml):
        list(load_documents(source, most_values=100))


def test_all_documents_count_together():
    with pytest.raises(OutOfBounds):
        list(load_documents("---\n" * 101, most_values=100))


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("applications: [" + "0," * 500_000 + "]", "has more than 100,000 values ("),
        (f"a: &a {'x' * 100_000}\nb: [{'*a,' * 101}]", "once its aliases are expanded"),
        ('{"a":' * 101 + "0" + "}" * 101, "is nested more than 100 levels deep"),
        ("#" * 3 * MIB, "is larger than 2 MiB"),
    ],
    ids=["values", "aliases", "depth", "bytes"],
)
def test_a_serve_config_is_refused_for_its_true_cause(written, cause):
    with pytest.raises(BadServeConfig) as refusal:
        parse_config(written)
    assert cause in str(refusal.value)


def test_pairing_passes_over_the_old_objects_once():
    class Counted(dict):
        passes = 0

        def items(self):
            self.passes += 1
            return super().items()

    old = Counted({("RayCluster", "a", str(number)): number for number in range(10_000)})
    new = {("RayCluster", "", str(number)): number for number in range(10_000)}
    assert pair_up(old, new) == [(number, number) for number in range(10_000)]
    assert old.passes == 1


def test_a_budget_turns_away_only_what_is_large_and_only_while_it_is_spent(monkeypatch):
    monkeypatch.setattr(budget, "_PATIENCE", 0)
    shared = budget.Budget("things", 100, free=10)
    take = budget.scope()(shared.take)
    with ThreadPoolExecutor(1) as other:
        with budget.scope():
            shared.take(60)
            other.submit(take, 40).result()
            shared.take(1000)
            other.submit(take, 10).result()
            with pytest.raises(budget.Overloaded):
                other.submit(take, 11).result()
        other.submit(take, 1000).result()
