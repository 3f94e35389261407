"""Made-up customers, one row each, in the order that they signed up."""

import numpy as np
import pandas as pd

FEATURES = ["monthly_fee", "hours_used", "complaints", "plan"]


def load_customers(count=400):
    rng = np.random.default_rng(0)
    fee, hours = rng.lognormal(3.5, 0.4, count), rng.gamma(4, 5, count)
    complaints = rng.poisson(0.8, count)
    churned = fee / 15 - hours / 7 + complaints + rng.normal(size=count) > 1
    return pd.DataFrame(
        {
            "customer": [f"C{number:04}" for number in range(count)],
            "signed_up": pd.date_range("2024-01-01", periods=count),
            "plan": rng.choice(["basic", "plus", "family"], count),
            "monthly_fee": fee.round(2),
            "hours_used": hours,
            "complaints": complaints,
            "final_bill": np.where(churned, fee, 0).round(2),  # Only sent to those who leave.
            "churned": churned.astype(int),
        }
    )


def split_by_date(customers):
    is_early = customers["signed_up"] < "2024-11-01"
    return customers[is_early], customers[~is_early]
