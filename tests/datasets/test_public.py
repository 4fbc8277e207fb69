import hashlib
import socket
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pooch
import pytest
from helpers import SHARED, needs_shared, real_cohort

import nichelink as nl
from nichelink.datasets import _public


@pytest.fixture(autouse=True)
def _no_pause_between_tries(monkeypatch):
    monkeypatch.setattr(pooch.core, "time", SimpleNamespace(sleep=lambda seconds: None))


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A simulated GeoMx file, on a server of our own."""
    table = pd.DataFrame(
        {
            "patient": ["058"],
            "tissue_id": "058B",
            "timepoint": "B",
            "arm": "arm 1",
            "panck": 1,
            "ER": 0,
            "area": 5,
            "no.pCR": 1,
            "dsp_roi_uid": "a",
            "Beta.Catenin": 7.5,
        }
    )
    (folder := tmp_path / "server").mkdir()
    table.to_csv(folder / "rois.txt", sep="\t", index=False)
    monkeypatch.setitem(
        _public._FILES,
        "geomx",
        _public._File("rois.txt", hashlib.sha256((folder / "rois.txt").read_bytes()).hexdigest()),
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(_public, "_SERVER", f"http://127.0.0.1:{server.server_port}")
        yield folder / "rois.txt"
        server.shutdown()


def test_a_download_is_checked_and_cached(served, tmp_path):
    content = served.read_bytes()
    served.write_bytes(content + b"changed")
    with pytest.raises(ValueError, match="SHA256"):
        nl.datasets.her2_geomx(cache_dir=tmp_path / "cache")
    served.write_bytes(content)
    assert nl.datasets.her2_geomx(cache_dir=tmp_path / "cache").X.tolist() == [[7.5]]
    served.unlink()
    assert nl.datasets.her2_geomx(cache_dir=tmp_path / "cache").obs["response"].tolist() == ["no pCR"]


def test_a_failed_download_is_tried_again(served, tmp_path, monkeypatch):
    faults = [lambda handler: handler.send_error(503), lambda handler: None]  # The second hangs up.
    answers = iter([*faults, SimpleHTTPRequestHandler.do_GET])
    monkeypatch.setattr(SimpleHTTPRequestHandler, "do_GET", lambda handler: next(answers)(handler))
    assert nl.datasets.her2_geomx(cache_dir=tmp_path / "cache").X.tolist() == [[7.5]]


def test_a_cache_that_cannot_be_written_matters_only_if_it_was_chosen(served, monkeypatch):
    inside_a_file = served / "cache"
    monkeypatch.delenv("NICHELINK_CACHE", raising=False)
    monkeypatch.setattr(pooch, "os_cache", lambda name: inside_a_file)
    assert nl.datasets.her2_geomx().X.tolist() == [[7.5]]
    with pytest.raises(OSError, match="can't be saved in"):
        nl.datasets.her2_geomx(cache_dir=inside_a_file)


def test_without_network_or_cache_the_simulated_cohort_is_named(tmp_path, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setattr(_public, "_SERVER", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setattr(nl.settings, "cache_dir", str(tmp_path))
        with pytest.raises(ConnectionError, match="simulate_cohort"):
            nl.datasets.tnbc_mibi()


@needs_shared
def test_real_files_from_a_filled_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NICHELINK_CACHE", str(SHARED / "downloads"))
    tnbc, expected = nl.datasets.tnbc_mibi(), real_cohort("tnbc_mibi")
    assert tnbc.shape == (170_171, 40)
    np.testing.assert_allclose(tnbc.obsm["spatial"], expected.obsm["spatial"] * 0.390625, rtol=1e-6)
    assert tnbc.obs["phenotype"].tolist() == expected.obs["phenotype"].tolist()
    assert (tnbc.obs["architecture"] == "mixed").tolist() == (expected.obs["architecture"] == "mixed").tolist()
    tnbc.write_h5ad(tmp_path / "tnbc.h5ad")
    her2 = nl.datasets.her2_geomx()
    assert (her2.shape, her2.obs["patient"].nunique()) == ((601, 40), 28)
    nl.tl.predict(her2, "timepoint", mask_obs=her2.obs["timepoint"].isin(["B", "R"]), n_permutations=99)
    assert nl.get.metrics(her2, "predict")["pvalue"] < 0.05
    assert nl.get.metrics(her2, "predict")["log_loss"] < 0.677  # That of always giving the classes' shares.
