"""How often each test reports p ≤ 0.05 when there is nothing to find.

python benchmarks/calibration.py [word in a check's name]
"""

import sys
import warnings

import numpy as np
from joblib import Parallel, delayed
from scipy.ndimage import gaussian_filter1d
from workloads import noise_rows

import nichelink as nl


def opls_null_cohort(seed):
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(seed)
    cells = nl.datasets.simulate_cohort(
        n_patients=14, n_images=1, n_cells=1200, outcome_effect=0, state_effect=0, rng=seed
    )
    nl.tl.neighborhoods(cells, "phenotype", radii=[30, 100])
    patient = cells.obs["patient"].cat.codes.to_numpy()
    cells.obs["group"] = patient < 5
    kept = cells.obs["phenotype"].isin(["CD8 T", "CD4 T"]) & (
        rng.random(cells.n_obs) < rng.uniform(0.2, 1, 14)[patient]
    )
    pvalues = []
    for outcome, layer in (("group", None), ("IFNg", None), ("IFNg", "positive")):
        nl.tl.opls(
            cells,
            outcome,
            layer=layer,
            use_rep="neighborhoods",
            mask_obs=kept,
            n_permutations=199,
            n_bootstraps=0,
            rng=seed,
        )
        pvalues.append(nl.get.metrics(cells, "opls")["pvalue"])
    return pvalues


def opls():
    pvalues = np.array(Parallel(-1)(delayed(opls_null_cohort)(seed) for seed in range(1000)))
    outcomes = ("patient's class, 5 against 9", "smooth cell intensity", "smooth cell class")
    for outcome, rate in zip(outcomes, (pvalues <= 0.05).mean(axis=0), strict=True):
        print(f"| OPLS permutations | 1,000 simulated cohorts, {outcome} | {rate:.1%} |", flush=True)


def predict_null(seed):
    warnings.simplefilter("ignore")
    nl.settings.n_threads = 1
    rng, rows = np.random.default_rng(seed), noise_rows(240, 10, 12, seed)
    patient = rows.obs["patient"].cat.codes.to_numpy()
    smooth = gaussian_filter1d(rng.normal(size=(12, 20, 11)), 2, axis=1, mode="wrap").reshape(240, 11)
    rows.X += 3 * smooth[:, 1:]
    rows.obs = rows.obs.assign(y=patient < 4, state=smooth[:, 0] > np.quantile(smooth[:, 0], 0.75))
    nl.tl.predict(rows, "y", model="lightgbm", explain=False, n_bootstraps=0, rng=seed)
    nl.tl.predict(
        rows,
        "state",
        model="opls",
        n_folds=3,
        n_permutations=19,
        explain=False,
        n_bootstraps=0,
        rng=seed,
        key_added="state",
    )
    return nl.get.metrics(rows, "predict")["patient_auroc"], nl.get.metrics(rows, "state")["pvalue"] <= 0.05


def predict():
    auroc, rate = np.mean(Parallel(-1)(delayed(predict_null)(seed) for seed in range(200)), axis=0)
    print(f"| `predict` permutations | 200 simulated tables, a smooth class within patients | {rate:.1%} |")
    print(f"| LightGBM, one patient left out | the same, 4 against 8: mean patient AUROC {auroc:.2f} | |", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print("| test | null | p ≤ 0.05 |\n| --- | --- | --: |")
    for check in (opls, predict):
        if any(word in check.__name__ for word in sys.argv[1:] or [""]):
            check()
