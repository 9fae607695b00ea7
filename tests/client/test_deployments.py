"""Deploying, pinning and rolling back through the client."""

import polars as pl
import pytest

from opserve_client import ConnectionFailed, Invalid, NotFound, OpserveError, VersionMismatch
from tests.bundles import bundle_of, constant_map, digest, step
from tests.client.test_network import HANG_UP, Scripted, problem, reply

OLD, NEW = (bundle_of(constant_map(value)) for value in (1, 2))


def test_deploy_pin_and_roll_back(shop, tmp_path):
    (tmp_path / "old.opserve").write_bytes(OLD)
    old = shop.deploy("p", tmp_path / "old.opserve", if_absent=True)
    assert (old.digest, shop.deploy("p", str(tmp_path / "old.opserve"))) == (digest(constant_map(1)), old)
    new = shop.deploy("p", NEW, if_version=old.version)
    assert [(each.digest, each.bytes) for each in shop.history("p")] == [(new.digest, len(NEW)), (old.digest, len(OLD))]
    assert (shop.get_bundle("p"), shop.get_bundle("p", digest=old.digest), shop.pipelines()) == (NEW, OLD, [new])
    assert shop.put_pipeline("q", shop.get_pipeline("p", digest=old.digest)).digest == old.digest
    frame = pl.DataFrame({"ids": [0], "other": ["x"]})
    for pinned, info, value in ((None, new, 2), (old.digest, old, 1)):
        outputs = shop.run_pipeline("p", ids=[0], digest=pinned)
        assert (outputs["out"].tolist(), outputs.digest, outputs.pipeline_version) == (
            [value],
            info.digest,
            info.version,
        )
        assert shop.transform("p", frame, digest=pinned)["out"].to_list() == [value]
        transformed = shop.transform_versioned("p", frame, digest=pinned)
        assert (transformed.frame["out"].to_list(), transformed.digest) == ([value], info.digest)
    with pytest.raises(VersionMismatch):
        shop.rollback("p", old.digest, if_version=old.version)
    assert shop.rollback("p", old.digest, if_version=new.version) == old
    shop.delete_history("p", digest=new.digest)
    for gone in (new.digest, "", "a&b"):
        with pytest.raises(NotFound):
            shop.run_pipeline("p", ids=[0], digest=gone)


def test_mistakes_are_named(shop, tmp_path):
    with pytest.raises(FileNotFoundError):
        shop.deploy("p", tmp_path / "absent.opserve")
    with pytest.raises(TypeError, match="put_pipeline"):
        shop.deploy("p", {"steps": []})
    for data in (b"", b"{}"):
        with pytest.raises(Invalid, match="not a zip file"):
            shop.deploy("p", data)


def test_an_input_may_be_named_digest(shop):
    definition = {"inputs": ["digest"], "steps": [step("Not", {"x": "digest"}, {"out": "out"})], "outputs": ["out"]}
    shop.put_pipeline("p", definition)
    assert shop.run_pipeline("p", digest=[True])["out"].tolist() == [False]
    assert shop.run_pipeline(definition, digest=[True]).digest is None


@pytest.mark.parametrize("write", [lambda shop: shop.deploy("p", OLD), lambda shop: shop.rollback("p", "0")])
def test_a_deploy_is_sent_again_only_if_it_surely_did_not_happen(connect, own, write):
    server = own(Scripted(problem("overloaded"), b"", HANG_UP))
    with pytest.raises(ConnectionFailed) as caught:
        write(connect(server.url).session("s"))
    assert (len(server.requests), caught.value.outcome_unknown) == (2, True)


def test_a_login_page_is_no_bundle(connect, own):
    with pytest.raises(OpserveError, match="not one of opserve's"):
        connect(own(Scripted(reply(200, b"<html>"))).url).session("s").get_bundle("p")
