from concurrent.futures import ThreadPoolExecutor

import pytest

from seqrank.core.clock import DAY, now
from seqrank.core.config.release import AlertsConfig, RetentionConfig
from seqrank.core.errors import ConflictError, InputError, SeqrankError
from seqrank.core.workspace import Workspace
from seqrank.release import promotion
from seqrank.release.registry import Registry, RegistryState
from seqrank.release.retention import prune
from seqrank.release.staleness import problems
from seqrank.release.verdict import Verdict


@pytest.fixture
def registry(tmp_path):
    return Registry(Workspace(tmp_path))


def recorded(registry, run, promote=True):
    registry.update(lambda registry_state: None)
    (registry.bundles / run).write("bundle.json", b"{}")
    counts = {"users": 1, "users_left_out": 0, "requests": 1, "sampled_negatives": True, "simulated": True}
    against = registry.read().champion_name
    verdict = Verdict(
        promote=promote,
        reason="Why.",
        challenger="din",
        candidates={"din": run},
        against=against,
        run=run,
        figures={},
        checks=[],
        **counts,
    )
    return promotion.record(registry, verdict, 0)


def crowned(registry, run):
    name = recorded(registry, run).name
    promotion.promote(registry, name)
    return promotion.settle(registry, name, None)


def test_rollbacks_walk_back_through_the_champions(registry):
    for run in "abc":
        crowned(registry, run)
    assert [registry.rollback().name for _ in range(2)] == ["v2", "v1"]
    with pytest.raises(InputError, match="no earlier champion"):
        registry.rollback()
    assert (registry.read().pinned, registry.unpin(), registry.unpin()) == (True, True, False)


def test_an_override_needs_a_reason_and_is_recorded(registry):
    crowned(registry, "a")
    recorded(registry, "b", promote=False)
    for name, reason, message in [
        ("v2", " ", "needs a reason"),
        ("v9", "x", "no version"),
        ("v1", "x", "already"),
    ]:
        with pytest.raises(InputError, match=message):
            registry.override(name, reason)
    registry.override("v2", "a sale starts")
    move = registry.read().moves[-1]
    assert (move.action, move.before, move.after, move.reason) == ("override", "v1", "v2", "a sale starts")


def test_of_racing_promotions_one_wins_and_the_rest_say_why(registry):
    crowned(registry, "a")
    names = [recorded(registry, run).name for run in "bcde"]
    with ThreadPoolExecutor(4) as pool:
        errors = [
            race.exception() for race in [pool.submit(promotion.promote, registry, name) for name in names]
        ]
    winner = registry.read().champion_name
    assert [name for name, error in zip(names, errors, strict=True) if error is None] == [winner]
    assert all(
        isinstance(error, ConflictError) and f"{winner} was made champion" in str(error)
        for error in errors
        if error
    )


def test_a_failed_deployment_moves_the_pointer_back(registry):
    crowned(registry, "a")
    promotion.promote(registry, recorded(registry, "b").name)
    assert promotion.settle(registry, "v2", "a replica refused it").outcome == "withheld"
    assert (registry.read().champion_name, registry.read().pinned) == ("v1", False)


@pytest.mark.parametrize(
    "content", [b"", b"{not json", b"[]", b'{"format": 1, "versions": 3}', b'{"format": 2}', None]
)
def test_an_unreadable_registry_is_an_error_and_not_an_empty_one(registry, content):
    crowned(registry, "a")
    registry.folder.remove(RegistryState.FILE) if content is None else registry.folder.write(
        RegistryState.FILE, content
    )
    with pytest.raises(SeqrankError, match=r"registry\.json"):
        registry.read()


def test_pruning_keeps_the_champion_its_rollback_target_and_every_verdict(registry):
    for run in "abc":
        crowned(registry, run)
    for run in "def":
        recorded(registry, run, promote=False)
    prune(registry, RetentionConfig(versions=1))
    assert (registry.bundles.names(), len(registry.read().versions)) == (["b", "c", "f"], 6)
    assert registry.rollback().name == "v2"
    with pytest.raises(InputError, match="v1 was pruned"):
        registry.rollback()


def test_health(registry):
    def found(days_later=0, data_age=0):
        moment = now() + days_later * DAY
        return " ".join(problems(registry.read(), moment - data_age * DAY, AlertsConfig(), moment))

    assert found() == "There is no champion."
    crowned(registry, "a")
    recorded(registry, "b", promote=False)
    recorded(registry, "c", promote=False)
    assert found(6, 1) == ""
    assert "champion is 8.0 days old" in found(days_later=8)
    assert "event is 3.0 days old" in found(data_age=3)
    recorded(registry, "d", promote=False)
    assert "last 3 challengers" in found()
