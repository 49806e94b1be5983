"""Make up a shop and a staff survey in privsql-samples/, to try `privsql init` and the worked policies on."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd

CUSTOMERS, ORDERS, LINES, STAFF = 10_000, 30_000, 60_000, 3_000
random = np.random.default_rng(1)
folder = Path("privsql-samples")
(folder / "shop").mkdir(parents=True, exist_ok=True)

products = {"product_id": [1, 2, 3], "product": ["Tea", "Pot", "Cup"], "price": [4.5, 24.9, 7.25]}
product, quantity = random.integers(0, 3, LINES), random.integers(1, 4, LINES)
shop = {
    "products": products,
    "customers": {
        "customer_id": range(CUSTOMERS),
        "email": [f"customer{n}@example.org" for n in range(CUSTOMERS)],
        "postcode": [f"{n:05}" for n in random.integers(1000, 99999, CUSTOMERS)],
        "segment": random.choice(["retail", "trade"], CUSTOMERS, p=[0.8, 0.2]),
    },
    "orders": {
        "order_id": range(ORDERS),
        "customer_id": random.integers(0, CUSTOMERS, ORDERS),
        "day": np.datetime64("2025-01-01") + random.integers(0, 365, ORDERS),
        "channel": random.choice(["web", "app", "phone"], ORDERS, p=[0.6, 0.3, 0.1]),
    },
    "order_lines": {
        "order_id": random.integers(0, ORDERS, LINES),
        "product_id": product + 1,
        "quantity": quantity,
        "amount": (np.take(products["price"], product) * quantity).round(2),
    },
}
for name, columns in shop.items():
    pd.DataFrame(columns).to_csv(folder / "shop" / f"{name}.csv", index=False)

survey = {
    "team": random.choice(["Engineering", "Sales", "Support", "Board"], STAFF, p=[0.5, 0.3, 0.198, 0.002]),
    "age": random.integers(20, 66, STAFF),
    "hours": random.normal(39, 5, STAFF).round(1),
    "satisfaction": random.choice([1, 2, 3, 4, 5, -99], STAFF, p=[0.1, 0.15, 0.25, 0.3, 0.15, 0.05]),
    "comment": random.choice(["", "More coffee; less meetings"], STAFF),
}
pd.DataFrame(survey).to_csv(folder / "survey.csv", index=False, sep=";", decimal=",")

for name in ("shop.yaml", "survey.yaml", "policy.schema.json"):
    if not (folder / name).exists():
        shutil.copy(Path(__file__).parents[1] / "policies" / name, folder)
print(f"The data and its policies are in {folder}.")
