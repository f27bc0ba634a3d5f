"""Fit on rows that are split between hosts. Run it once on each host, with that host's number:

python -m experiments.several_hosts --coordinator 127.0.0.1:9911 --hosts 2 --host 0 &
python -m experiments.several_hosts --coordinator 127.0.0.1:9911 --hosts 2 --host 1
"""

import argparse
import functools
import json

import jax
import numpy as np

import jaxclf as jc

FITS = {
    "kernel SVM": jc.svm.fit,
    "linear SVM": jc.svm.fit_linear,
    "logistic regression": jc.linear.fit_logistic,
    "network": lambda X, y, **options: jc.mlp.fit(
        X,
        y,
        key=jax.random.key(0),
        hidden=(8,),
        batch_size=None,
        epochs=800,
        tol=None,
        centre=False,  # The centre is estimated from a sample, which depends on the layout.
        **options,
    ),
    "one-vs-rest": functools.partial(jc.multiclass.one_vs_rest(jc.svm.fit), C=2.0),
}


def load_rows(host: int) -> tuple[np.ndarray, np.ndarray]:
    """Stands for reading this host's own file. Hosts need not have equally many rows."""
    random = np.random.default_rng(host)
    X = random.normal(size=(700 + 111 * host, 4))
    return X, np.where(X[:, 0] + X[:, 1] ** 2 + random.normal(size=len(X)) > 1, "yes", "no")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--coordinator", required=True, help="address:port of host 0")
    parser.add_argument("--hosts", type=int, required=True)
    parser.add_argument("--host", type=int, required=True)
    arguments = parser.parse_args()

    jax.distributed.initialize(
        arguments.coordinator,
        arguments.hosts,
        arguments.host,
        cluster_detection_method="deactivate",
        coordinator_bind_address=arguments.coordinator,
    )
    mesh = jax.make_mesh((jax.device_count(),), ("rows",))
    X, y = load_rows(arguments.host)
    for name, fit in FITS.items():
        model, info = fit(X, y, classes=("no", "yes"), mesh=mesh)
        accuracy = (jc.predict(model, X) == y).mean()
        print(
            json.dumps(
                {"fit": name, "objective": float(info.objective.sum()), "accuracy": accuracy}
            )
        )


if __name__ == "__main__":
    main()
