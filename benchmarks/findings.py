"""What the default analysis finds in real tissue when the truth is known.

python benchmarks/findings.py [power] [tumour] [nulls] [--studies N]

The analysis is `region_features`, then `compare` or `survival`, with no options. A hit has an adjusted p of at most
0.05. It needs the public cohorts beside the checkout.
"""

import argparse
import warnings

import anndata as ad
import numpy as np
import pandas as pd
from harness import print_header, print_row
from joblib import Parallel, delayed
from scipy.spatial import KDTree
from workloads import COHORTS

import nichelink as nl

MICRONS_PER_PIXEL = {"crc_codex": 0.37744, "tnbc_mibi": 0.390625, "melanoma_imc": 1.0, "breast_basel": 1.0}
MOST_PATIENTS = 36
PLANTINGS = {
    "15% drawn to within 15 µm": (15, 0.15, True),
    "25% drawn to within 30 µm": (30, 0.25, True),
    "50% drawn to within 50 µm": (50, 0.5, True),
    "50% driven out of 25 µm": (25, 0.5, False),
}


def load(name):
    """Return the cells of up to 36 patients, as a frame of patient, image, label, x and y."""
    cells = pd.read_parquet(COHORTS / name / "cells.parquet", columns=["patient_id", "image_id", "phenotype", "x", "y"])
    cells.columns = ["patient", "image", "label", "x", "y"]
    cells = cells[cells["patient"].isin(cells["patient"].unique()[:MOST_PATIENTS])].reset_index(drop=True)
    cells[["x", "y"]] = cells[["x", "y"]].astype(float) * MICRONS_PER_PIXEL[name]
    return cells.assign(**{key: cells[key].astype(str).astype("category") for key in ("patient", "image", "label")})


def features(frame, **options):
    obs = frame.drop(columns=["x", "y"]).reset_index(drop=True).rename(index=str)
    cells = ad.AnnData(obs=obs, obsm={"spatial": frame[["x", "y"]].to_numpy()})
    nl.pp.setup(cells, library_key="image", patient_key="patient", microns_per_unit=1)
    return nl.tl.region_features(cells, "label", **options)


def images(frame):
    return frame.groupby(["patient", "image"], observed=True).indices.values()


def some_patients(table, rng, share=0.5):
    """Mark the rows of a random share of the patients."""
    codes = table["patient"].cat.codes.to_numpy()
    return (rng.permutation(codes.max() + 1) < share * (codes.max() + 1))[codes]


def blend(found, changed, is_changed):
    """Take some rows from a table of the same regions, measured after a change."""
    table = found.copy()
    table.X[is_changed] = changed.X[is_changed]
    for name in ("n_cells", "expected", "background"):
        table.layers[name][is_changed] = changed.layers[name][is_changed]
    return table


def hits(table, group, **options):
    table.obs["group"] = group
    nl.tl.compare(table, "group", **options)
    return nl.get.tests(table, "compare").query("padj <= 0.05")


def common_labels(frame):
    shares = frame["label"].value_counts(normalize=True, sort=False)
    return shares.index[shares.between(0.015, 0.15)].tolist()


def plant(frame, anchor, mover, reach, share, attracts, rng):
    """Swap a share of one label's cells with others near another label, or far from it. No count changes."""
    label, xy = frame["label"].to_numpy(object).copy(), frame[["x", "y"]].to_numpy()
    for rows in images(frame):
        if not (is_anchor := label[rows] == anchor).any():
            continue
        is_near = KDTree(xy[rows][is_anchor]).query(xy[rows])[0] <= reach
        is_mover = label[rows] == mover
        leaving = rng.permutation(rows[is_mover & (attracts | is_near)])
        arriving = rng.permutation(rows[~is_mover & ~is_anchor & (is_near == attracts)])
        n = min(rng.binomial(len(leaving), share), len(arriving))
        label[leaving[:n]], label[arriving[:n]] = label[arriving[:n]], mover
    return frame.assign(label=pd.Categorical(label, frame["label"].cat.categories))


def power(frame, n_studies):
    """Return the share of studies that find a pair planted in half the patients, for each kind of planting."""
    rng, found = np.random.default_rng(1), features(frame)
    shares = {}
    for name, planting in PLANTINGS.items():
        results = []
        for _ in range(n_studies // 20):
            pair = rng.choice(common_labels(frame), 2, replace=False)
            planted = features(plant(frame, *pair, *planting, rng), parents=nl.get.parents(found))
            for _ in range(4):
                group = some_patients(found.obs, rng)
                table = hits(blend(found, planted, group), group)
                results.append(
                    (table["center"].isin(pair) & table["neighbor"].isin(pair))
                    .where(table["center"] != table["neighbor"], False)
                    .any()
                )
        shares[name] = f"{np.mean(results):.0%}"
    return shares


def tumour(frame, n_studies):
    """Give half the patients more tumour beside their untouched images. Return the mean hits among the other labels."""
    sets = nl.get.parents(features(frame))
    labels = next(members for name, members in sets.items() if name != "the rest")
    width = frame.groupby(["patient", "image"], observed=True)["x"].transform("max")
    results = {}
    for name, added in {
        "its commonest label": [frame["label"][frame["label"].isin(labels)].mode()[0]],
        "all its labels": labels,
    }.items():
        rng, counts = np.random.default_rng(2), []
        pool = frame["label"][frame["label"].isin(added)].to_numpy()
        extra = frame.assign(
            x=2 * width - frame["x"] + 5,
            label=pd.Categorical(rng.choice(pool, len(frame)), frame["label"].cat.categories),
        )
        extra = extra[frame["x"] > width / 2]
        for _ in range(n_studies // 25):
            study = frame.assign(group=some_patients(frame, rng))
            table = features(pd.concat([study, extra.assign(group=True)[study["group"][extra.index]]]))
            found = hits(table, table.obs["group"])
            others = frame["label"].cat.categories.drop(added)
            counts.append((found["center"].isin(others) & found["neighbor"].isin(others)).sum())
        results[name] = f"{np.mean(counts):.1f}"
    return results


def cropped(frame, rng, n_cells=500):
    xy = frame[["x", "y"]].to_numpy()
    nearest = [
        rows[np.argsort(np.abs(xy[rows] - xy[rng.choice(rows)]).max(axis=1))[:n_cells]] for rows in images(frame)
    ]
    return frame.iloc[np.sort(np.concatenate(nearest))]


def relabelled(frame, labels, share, rng):
    lost = frame["label"].isin(labels) & (rng.random(len(frame)) < share)
    return frame.assign(label=frame["label"].mask(lost))


def nulls(frame, n_studies):
    """Return the share of studies with any hit, for designs in which there is nothing to find."""
    rng, found = np.random.default_rng(3), features(frame)
    parents = nl.get.parents(found)
    tiles = features(frame, tile_size=250)
    patient, tile_patient = (table.obs["patient"].cat.codes.to_numpy() for table in (found, tiles))
    n_patients = patient.max() + 1
    small = [features(cropped(frame, rng), parents=parents) for _ in range(10)]
    stained = [
        features(relabelled(frame, rng.choice(common_labels(frame), 4), 0.25, rng), parents=parents) for _ in range(5)
    ]
    across = (
        tiles.obsm["spatial"][:, 0]
        - pd.Series(tiles.obsm["spatial"][:, 0]).groupby(tile_patient).transform("mean").to_numpy()
    )

    def flipped():
        return across * rng.choice([-1, 1], n_patients)[tile_patient]

    def few(table, codes):
        rank = rng.permutation(n_patients)[codes]
        return hits(table[rank < 12].copy(), rank[rank < 12] < 4)

    def small_biopsies():
        group = some_patients(found.obs, rng, 0.25)
        return hits(blend(found, small[rng.integers(len(small))], group), group)

    def batches():
        batch = some_patients(found.obs, rng)
        table = blend(found, stained[rng.integers(len(stained))], batch)
        table.obs["batch"] = batch
        nl.pp.setup(table, library_key="image", patient_key="patient", batch_key="batch")
        return hits(table, batch ^ some_patients(found.obs, rng, 1 / 6))

    def interaction():
        tiles.obs["later"] = flipped() > 0
        return hits(tiles, some_patients(tiles.obs, rng), interaction="later")

    def survival():
        found.obs["time"] = rng.exponential(size=n_patients)[patient]
        found.obs["event"] = (rng.random(n_patients) < 0.6)[patient]
        nl.tl.survival(found, "time", "event")
        return nl.get.tests(found, "survival").query("padj <= 0.05")

    designs = {
        "half against half": lambda: hits(found, some_patients(found.obs, rng)),
        "4 against 8": lambda: few(found, patient),
        "4 against 8, in tiles": lambda: few(tiles, tile_patient),
        "three groups": lambda: hits(found, pd.Categorical(rng.permutation(n_patients)[patient] % 3)),
        "a number": lambda: hits(found, rng.lognormal(sigma=0.5, size=n_patients)[patient]),
        "a quarter have small biopsies": small_biopsies,
        "five in six follow the batch": batches,
        "paired halves of each patient": lambda: hits(tiles, flipped() > 0),
        "slopes within patients": lambda: hits(tiles, flipped()),
        "time point × response": interaction,
        "survival": survival,
    }
    return {name: f"{np.mean([len(study()) > 0 for _ in range(n_studies)]):.1%}" for name, study in designs.items()}


def run(trial, name, n_studies):
    warnings.simplefilter("ignore")
    nl.settings.progress, nl.settings.n_threads = False, 1
    return trial(load(name), n_studies)


def main(trials, description):
    """Run the trials that the command line names on each cohort, and print a table for each."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("trials", nargs="*", default=list(trials))
    parser.add_argument("--studies", type=int, default=200)
    arguments = parser.parse_args()
    for title in arguments.trials:
        results = Parallel(-1)(delayed(run)(trials[title], name, arguments.studies) for name in MICRONS_PER_PIXEL)
        print_header(title, *(f"`{name}`" for name in MICRONS_PER_PIXEL))
        for row in results[0]:
            print_row(row, *(result[row] for result in results))


if __name__ == "__main__":
    main({"power": power, "tumour": tumour, "nulls": nulls}, __doc__)
