"""Release a survey's rows with local noise, and get counts, a rule, means and a distribution back from them."""

from pathlib import Path

import numpy as np
import pandas as pd

import privsql

random, people = np.random.default_rng(1), 100_000
survey = pd.DataFrame({"smoker": random.choice(["never", "former", "current"], people, p=[0.6, 0.25, 0.15])})
survey["cough"] = random.random(people) < np.where(survey.smoker == "current", 0.6, 0.1)
survey["weight"] = random.normal(np.where(survey.smoker == "former", 90, 72), 10).round(1)

QUERIES = {
    "The plain counts are biased": "SELECT smoker, count(*) AS people FROM survey GROUP BY 1 ORDER BY 1",
    "Truly 15,000, 25,000 and 60,000 people, of 72, 90 and 72 kg": """
        SELECT smoker, estimate(count(*)) AS people, margin(people), estimate(avg(weight)) AS kg, margin(kg)
        FROM survey GROUP BY 1 ORDER BY 1""",
    "The rule 'current smokers cough' truly has support 0.09 and confidence 0.6": """
        SELECT estimate(count_if(cough)) / (SELECT count(*) FROM survey) AS support,
               estimate(avg(cough::INT)) AS confidence, margin(confidence)
        FROM survey WHERE smoker = 'current'""",
    "The quartiles of weight are truly 67, 75 and 85": """
        SELECT quantile_cont(weight, [0.25, 0.5, 0.75])::INT[] AS noisy,
               quantile_cont(weight_reconstructed, [0.25, 0.5, 0.75])::INT[] AS reconstructed
        FROM survey""",
}

policy = Path(__file__).with_suffix(".yaml")
privsql.publish(policy, tables={"survey": survey})  # a second run keeps the first draw
with privsql.connect(policy, analyst="university", tables={"survey": survey}) as connection:
    for title, query in QUERIES.items():
        print(f"\n{title}:\n{connection.execute(query).df().round(2).to_string(index=False)}")
