"""How far the default model, and `added_value`, can be trusted on real tissue.

python benchmarks/prognosis.py [shuffled] [gains] [seeds] [--studies N]

It needs the public cohorts beside the checkout, and takes up to 36 patients of each.
"""

import numpy as np
from findings import blend, common_labels, features, main, plant, relabelled, some_patients

import nichelink as nl

QUICK = {"n_repeats": 5, "n_bootstraps": 400}


def scores(table, outcome, **options):
    nl.tl.predict(table, outcome, explain=False, **options)
    return nl.get.metrics(table, "predict")


def shuffled(frame, n_studies):
    """Return the mean score of outcomes that are dealt at random, and how often its interval misses 0.5."""
    rng, table = np.random.default_rng(4), features(frame)
    patient = table.obs["patient"].cat.codes.to_numpy()
    stained = features(relabelled(frame, common_labels(frame), 0.5, rng), parents=nl.get.parents(table))

    def classes():
        table.obs["y"] = some_patients(table.obs, rng, rng.uniform(0.3, 0.5))
        return scores(table, "y", **QUICK).filter(regex="^patient_auroc(_low|_high)?$")

    def survival():
        table.obs["time"] = rng.exponential(size=patient.max() + 1)[patient]
        table.obs["event"] = some_patients(table.obs, rng, 0.6)
        return scores(table, ("time", "event"), **QUICK).filter(regex="^patient_c_index(_low|_high)?$")

    def batches():
        batch = some_patients(table.obs, rng)
        study = blend(table, stained, batch)
        study.obs["batch"], study.obs["y"] = batch, batch ^ some_patients(table.obs, rng, 0.2)
        nl.pp.setup(study, library_key="image", patient_key="patient", batch_key="batch")
        return scores(study, "y", **QUICK).filter(regex="^patient_auroc(_low|_high)?$")

    results = {}
    for name, study in {"two classes": classes, "survival": survival, "four in five follow the batch": batches}.items():
        value, low, high = np.array([study() for _ in range(n_studies // 2)]).T
        results[name] = f"{value.mean():.2f}, {np.mean((low > 0.5) | (high < 0.5)):.0%}"
    return results


def gains(frame, n_studies):
    """Return the share of studies in which composition, and then arrangement, gains with a p of at most 0.05."""
    rng, found = np.random.default_rng(5), features(frame)
    parents, labels = nl.get.parents(found), common_labels(frame)
    shares = found[:, found.var["family"] == "proportion"].to_df().groupby(found.obs["patient"]).transform("mean")

    def pvalues(table, group):
        table.obs["y"] = group
        nl.tl.added_value(table, "y", n_repeats=2, n_permutations=39, n_bootstraps=0, rng=rng)
        return nl.get.added_value(table)["pvalue"].to_numpy()[1:]

    def follows_a_share():
        share = shares[f"{rng.choice(labels)}: proportion"].rank(pct=True).to_numpy()
        patient = found.obs["patient"].cat.codes.to_numpy()
        return pvalues(found, share + rng.normal(0, 0.15, patient.max() + 1)[patient] > 0.5)

    planted = [
        features(plant(frame, *rng.choice(labels, 2, replace=False), 15, 0.4, True, rng), parents=parents)
        for _ in range(5)
    ]

    def follows_a_pair():
        group = some_patients(found.obs, rng)
        return pvalues(blend(found, planted[rng.integers(len(planted))], group), group)

    designs = {
        "shuffled": (lambda: pvalues(found, some_patients(found.obs, rng)), n_studies // 2),
        "follows one label's share": (follows_a_share, n_studies // 2),
        "40% of a label drawn to within 15 µm of another": (follows_a_pair, n_studies // 8),
    }
    return {
        name: ", ".join(f"{share:.0%}" for share in np.mean([study() <= 0.05 for _ in range(n)], axis=0))
        for name, (study, n) in designs.items()
    }


def seeds(frame, n_studies):
    """Return the SD of the default AUROC over seeds, and the recall of a rare class, for a planted loss of cells."""
    rng, found = np.random.default_rng(6), features(frame)
    changed = features(relabelled(frame, common_labels(frame)[:4], 0.7, rng), parents=nl.get.parents(found))

    def study(share, seeds):
        group = some_patients(found.obs, rng, share)
        table = blend(found, changed, group)
        table.obs["y"] = group
        return [scores(table, "y", n_bootstraps=0, rng=seed) for seed in seeds]

    aurocs = [metrics["patient_auroc"] for metrics in study(0.5, range(n_studies // 20))]
    rare = [study(0.15, [0])[0][["patient_recall", "patient_specificity"]] for _ in range(n_studies // 20)]
    return {
        "SD of the AUROC": f"{np.std(aurocs, ddof=1):.3f}",
        "recall and specificity for 15% of patients": "{:.2f}, {:.2f}".format(*np.mean(rare, axis=0)),
    }


if __name__ == "__main__":
    main({"shuffled": shuffled, "gains": gains, "seeds": seeds}, __doc__)
