"""Protect a pandas DataFrame: pay by team, with no team of under 10 people shown.

A frame counts as new data on each connection, so every run is paid for, from the ledger in dataframe.privsql.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import privsql

random = np.random.default_rng(1)
teams = ["Engineering"] * 2500 + ["Sales"] * 1500 + ["Support"] * 1000 + ["Board"] * 5
staff = pd.DataFrame({"id": range(len(teams)), "team": teams})
staff["salary"] = random.lognormal(11, 0.3, len(staff)).round(-2)

policy = Path(__file__).with_suffix(".yaml")
with privsql.connect(policy, analyst="hr", tables={"staff": staff}) as connection:
    cursor = connection.execute(
        "SELECT team, count(*) AS people, median(salary) AS median_salary FROM staff GROUP BY 1 ORDER BY 1"
    )
    print(cursor.df().round())
    print(*cursor.notices, sep="\n")
