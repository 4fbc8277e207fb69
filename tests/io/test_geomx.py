import numpy as np
import pandas as pd
import pytest
from helpers import SHARED, needs_shared, refused
from scipy.stats import gmean

import nichelink as nl

EXPORTS = SHARED / "exports" / "geomx"
AS_TEXT = """Segment displayed name\t\t\t\ts / 001 / A\ts / 002 / A
ROI (label)\t\t\t\t001\t002
Segment (Name/ Label)\t\t\t\tA\tA
Scan name\t\t\t\ts\ts
#Probe Group\t#Analyte type\t#CodeClass\tProbeName (display name)\t\t
All Probes\tProtein\tEndogenous\tCD8\t41.5\t77.5
All Probes\tProtein\tNegative\tRb IgG\t4.5\t6.5
"""


def read(tmp_path, properties, matrix, **options):
    with pd.ExcelWriter(tmp_path / "dsp.xlsx") as book:
        pd.DataFrame(properties).to_excel(book, sheet_name="SegmentProperties", index=False)
        pd.DataFrame(matrix).to_excel(book, sheet_name="TargetCountMatrix", index=False, header=False)
    return nl.io.read_geomx(tmp_path / "dsp.xlsx", **options)


def test_repeated_segment_names(tmp_path):
    properties = {"SlideName": ["A", "B"], "ScanLabel": "scan", "SegmentDisplayName": "s", "AOINucleiCount": [100, 200]}
    rois = read(tmp_path, properties, [["TargetName", "s", "s"], ["CD8A", 10, 500], ["KRT5", 20, 900]])
    assert rois.X.tolist() == [[10, 20], [500, 900]]
    assert rois.obs[["image", "nuclei"]].to_numpy().tolist() == [["A | scan", 100], ["B | scan", 200]]
    assert rois.obs_names.is_unique


@pytest.mark.parametrize("names", ["sst", "st"])
def test_repeated_names_that_cannot_be_paired(tmp_path, names):
    with pytest.raises(ValueError, match="several segments named 's'"):
        read(tmp_path, {"SegmentDisplayName": list(names)}, [["TargetName", *"tss"], ["CD8A", 1, 2, 3]])


def test_thousands_in_text_cells(tmp_path):
    properties = {"SegmentDisplayName": ["a", "b"], "AOISurfaceArea": ["21,757.25", "9,310.50"]}
    rois = read(tmp_path, properties, [["TargetName", "a", "b"], ["CD8A", 10, 20]])
    assert rois.obs["area"].tolist() == [21757.25, 9310.5]


@pytest.mark.parametrize("text", [AS_TEXT, AS_TEXT.replace("\t", ";").replace(".5", ",5"), "Export\n\n" + AS_TEXT])
def test_saved_as_text(tmp_path, text):
    (tmp_path / "dsp.txt").write_text(text)
    rois = nl.io.read_geomx(tmp_path / "dsp.txt")
    assert rois.to_df().to_dict("list") == {"CD8": [41.5, 77.5], "Rb IgG": [4.5, 6.5]}
    assert rois.obs[["image", "roi", "segment"]].to_numpy().tolist() == [["s", "001", "A"], ["s", "002", "A"]]
    assert rois.var["class"].tolist() == ["target", "igg"]


def test_columns_in_reverse_order(save):
    rois = nl.io.read_geomx(save(["\t".join(line.split("\t")[::-1]) for line in AS_TEXT.splitlines()]))
    assert rois.to_df().to_dict("list") == {"CD8": [41.5, 77.5], "Rb IgG": [4.5, 6.5]}
    assert rois.obs["roi"].tolist() == ["001", "002"]


def test_a_wide_matrix_whose_targets_are_named_last(save):
    counts = pd.DataFrame(np.arange(24).reshape(2, 12), ["CD8A", "KRT5"], list("abcdefghijkl"))
    rois = nl.io.read_geomx(save(counts.assign(TargetName=counts.index)))
    assert rois.to_df().to_dict() == counts.T.to_dict()


def test_a_bad_count_is_reported_with_its_roi(save):
    with pytest.raises(ValueError, match="column 's / 002 / A': 'high' is not a number"):
        nl.io.read_geomx(save(AS_TEXT.replace("77.5", "high").splitlines()))


def test_sheets_saved_one_by_one(tmp_path):
    (tmp_path / "run_SegmentProperties.txt").write_text("SegmentDisplayName\tRawReads\ns | 2 | A\t70\ns | 1 | A\t50\n")
    (matrix := tmp_path / "run_TargetCountMatrix.txt").write_text("TargetName\ts | 1 | A\ts | 2 | A\nCD8A\t5\t7\n")
    rois, alone = nl.io.read_geomx(tmp_path), nl.io.read_geomx(matrix)
    assert (rois.X.tolist(), rois.obs["RawReads"].tolist()) == ([[7], [5]], [70, 50])
    assert (alone.X.tolist(), alone.obs["roi"].tolist()) == ([[5], [7]], ["1", "2"])


def test_a_plain_table(tmp_path):
    path = tmp_path / "rois.csv"
    path.write_text("patient,area,dose,CD8,Her2,Rb IgG,response\n007,90,20,41.5,900.25,4.5,1\n7,80,40,7,12.5,6.5,0\n")
    with pytest.warns(UserWarning, match="'CD8' to 'Rb IgG', and 'dose' go to `obs`"):
        rois = nl.io.read_geomx(path)
    assert rois.X.tolist() == [[41.5, 900.25, 4.5], [7, 12.5, 6.5]]
    assert rois.obs.iloc[0].tolist() == [90, "007", 20, 1, "normalised"]
    assert nl.io.read_geomx(path, targets="Her2").X.tolist() == [[900.25], [12.5]]


def test_typed_labels_and_totals(tmp_path):
    text = "segment,CD8,Her2\ntumor,4,9\nTumor.,7,12\ntumor,5,3\n"
    (path := tmp_path / "rois.csv").write_text(text)
    assert nl.io.read_geomx(path).obs["segment"].tolist() == ["tumor"] * 3
    path.write_text(text + "Total,16,24\n")
    with pytest.raises(ValueError, match="row of totals"):
        nl.io.read_geomx(path)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("method", ["raw", "calibrated", "two IgGs", "housekeeper", "Q3", "log2"])
def test_normalised_values_are_not_normalised_again(tmp_path, method, seed):
    rng = np.random.default_rng(seed)
    names = ["Rb IgG", "Ms IgG1", "Ms IgG2a", "GAPDH", *"abcdefgh"]
    raw = rng.lognormal(5, 1, (12, 6)).round()
    calibrated = raw * rng.uniform(0.5, 2, (12, 1))
    values = {
        "raw": raw,
        "calibrated": calibrated,
        "two IgGs": 90 * calibrated / gmean(calibrated[:2]),
        "housekeeper": 90 * calibrated / calibrated[3],
        "Q3": 90 * raw / np.quantile(raw[4:], 0.75, axis=0),
        "log2": np.log2(raw),
    }[method]
    matrix = [["TargetName", "CodeClass", *"uvwxyz"]]
    matrix += [[name, "Control" if name == "GAPDH" else "", *row] for name, row in zip(names, values, strict=True)]
    properties = {"SegmentDisplayName": list("uvwxyz")}
    rois = read(tmp_path, properties, matrix)
    scale = {"raw": "counts", "calibrated": "counts", "log2": "log2 normalised"}.get(method, "normalised")
    assert set(rois.obs["nichelink_scale"]) == {scale}
    assert set(rois.var["is_log2"]) == set(~rois.var["is_count"]) == {method == "log2"}
    if scale != "counts":
        with refused(rois, "already"):
            nl.pp.normalize_controls(rois)
        rois = read(tmp_path, properties, matrix, scale="counts")
    nl.pp.normalize_controls(rois)
    np.testing.assert_allclose(rois.layers["counts"], values.T)


@needs_shared
def test_a_real_plain_table():
    expected = pd.read_csv(path := SHARED / "downloads" / "DSP_protein_discovery_cohort.txt", sep="\t")
    rois = nl.io.read_geomx(path)
    assert list(rois.var_names) == list(expected.columns[-40:])
    assert list(rois.obs_names) == list(expected["dsp_roi_uid"])
    np.testing.assert_allclose(rois.X, expected.iloc[:, -40:], rtol=1e-12)
    for name in expected.columns[:-40]:
        np.testing.assert_array_equal(rois.obs[name].astype(expected[name].dtype), expected[name])
    assert rois.var["is_log2"].all()


@needs_shared
@pytest.mark.parametrize("name", ["InitialDataset.xlsx", "ndspa_protein.txt"])
def test_real_protein_exports(name):
    path = EXPORTS / name
    sheet = pd.read_excel(path, header=None) if name.endswith("xlsx") else pd.read_csv(path, sep="\t", header=None)
    targets, properties = sheet[sheet[3].notna()][1:], sheet.set_index(0).iloc[:, 3:]
    rois = nl.io.read_geomx(path)
    assert (list(rois.var_names), list(rois.obs_names)) == (list(targets[3]), list(properties.iloc[0]))
    np.testing.assert_array_equal(rois.X.T, targets.iloc[:, 4:].astype(float))
    for ours, theirs in {"area": "AOI surface area", "nuclei": "AOI nuclei count"}.items():
        np.testing.assert_array_equal(rois.obs[ours], properties.loc[theirs].astype(float))
    assert set(rois.obs["nichelink_scale"]) == {"counts"}


@needs_shared
@pytest.mark.parametrize("name", ["stgeomx_simple_geomx.xlsx", "wta_subset.xlsx"])
def test_real_rna_exports(name, tmp_path):
    sheets = pd.read_excel(EXPORTS / name, sheet_name=None, engine="calamine")
    properties, probes = sheets["SegmentProperties"], sheets["BioProbeCountMatrix"].set_index("TargetName")
    counts = probes[properties["SegmentDisplayName"]]
    rois = nl.io.read_geomx(EXPORTS / name)
    single = ~counts.index.duplicated(keep=False)
    np.testing.assert_array_equal(rois.to_df()[counts.index[single]].T, counts[single])
    figures = ["RawReads", "AlignedReads", "DeduplicatedReads", "SequencingSaturation", "UMIQ30"]
    np.testing.assert_array_equal(rois.obs[figures], properties[figures])
    negatives = counts[probes["CodeClass"] == "Negative"]
    np.testing.assert_array_equal(rois.obsm["negative_probes"].T, negatives)
    np.testing.assert_allclose(rois.to_df()[negatives.index[0]], gmean(negatives.clip(lower=1)))
    assert set(rois.obs["nichelink_scale"]) == {"counts"}
    rois.write_h5ad(tmp_path / "saved.h5ad")
