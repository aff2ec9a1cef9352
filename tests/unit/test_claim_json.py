"""A claim as it is stored and read back."""

from msgspec.structs import replace

from raywarden.cleanup.decide.retention import no_longer_retained
from raywarden.cleanup.model.claim import Claim
from raywarden.cleanup.model.claim_body import body_of
from raywarden.cleanup.model.claim_parts import Phase
from tests.support.situations import JOB, OWN, RETAINED
from tests.support.snapshots import NOW, snapshot


def test_fields_of_a_later_version_are_written_back():
    body = body_of(snapshot(1, claim=JOB).claims[0], "home")
    body["spec"]["newer"], body["status"]["later"] = 1, [{"type": "A"}]
    body["status"]["job"]["newer"] = 2
    claim = Claim.read(body)
    assert (body_of(claim, "home"), claim.is_unsaved) == (body, False)
    written = body_of(
        claim.having(job=replace(claim.status.job, last_seen=""), deadline=""), "home"
    )
    assert (written["spec"], written["status"]["later"]) == (body["spec"], [{"type": "A"}])
    assert (written["status"]["job"], "deadline" in written["status"]) == (
        {"name": "job", "uid": "uid", "newer": 2},
        False,
    )


def test_a_claim_whose_access_was_damaged_by_hand_is_still_read():
    body = body_of(OWN, "home")
    body["spec"]["access"] = {"variables": 1}
    assert Claim.read(body).state == OWN.state


def test_a_claim_that_only_a_former_default_retained_is_restored_as_retained():
    body = body_of(snapshot(is_gone=True, claim=RETAINED).claims[0], "home")
    restored = Claim.read({key: value for key, value in body.items() if key != "status"})
    assert restored.status.phase is Phase.RETAINED
    assert "retained" not in body_of(no_longer_retained(restored, NOW), "home")["spec"]


def test_a_repeated_cause_stays_hidden_from_the_tenant():
    claim = OWN.having(last_error="in use by a/b", public_error="in use elsewhere")
    assert claim.with_error(claim.status.last_error).error_for_tenant == "in use elsewhere"
    assert claim.with_error("timed out").error_for_tenant == "timed out"
