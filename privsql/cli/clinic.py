"""Makes up the demo's clinic. The seed fixes only this sample data: no seed reaches privsql's noise."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

PATIENTS = 50_000

# Name, floor, typical cost, typical wait in minutes, and share of the visits that no age or condition explains.
_DEPARTMENTS = (
    ("General practice", 1, 85, 18, 0.46),
    ("Emergency", 0, 420, 65, 0.13),
    ("Pediatrics", 1, 95, 15, 0.0),
    ("Cardiology", 2, 310, 28, 0.03),
    ("Orthopedics", 2, 260, 35, 0.13),
    ("Dermatology", 3, 140, 22, 0.10),
    ("Mental health", 3, 120, 10, 0.03),
    ("Radiology", 0, 230, 25, 0.12),
)
# Name, how common it is at 20 and at 80, and the department that treats it.
_CONDITIONS = (
    ("none", 0.70, 0.16, "General practice"),
    ("asthma", 0.13, 0.06, "General practice"),
    ("depression", 0.11, 0.07, "Mental health"),
    ("diabetes", 0.03, 0.19, "General practice"),
    ("hypertension", 0.02, 0.32, "Cardiology"),
    ("arthritis", 0.01, 0.20, "Orthopedics"),
)
_DISTRICTS = {"Centre": 0.26, "Harbour": 0.14, "Hillside": 0.12, "Northgate": 0.22, "Riverside": 0.26}
_GIVEN = ("Alex", "Ari", "Camille", "Chen", "Dana", "Eli", "Jo", "Kim", "Noor", "Robin", "Sam", "Sasha")
_FAMILY = ("Adeyemi", "Berg", "Costa", "Dubois", "Evans", "Haddad", "Ito", "Khan", "Novak", "Ortiz", "Rao")


def clinic() -> dict[str, pa.Table]:
    """The tables by name, the same on every call."""
    random = np.random.default_rng(2025)
    age = np.clip(random.beta(1.5, 1.9, PATIENTS) * 98, 0, 97).astype(int)
    odds = np.column_stack([np.interp(age, (20, 80), (young, old)) for _, young, old, _ in _CONDITIONS])
    odds[age < 16, 2:] /= 10
    condition = _draw(random, odds)
    sex = random.choice(["female", "male"], PATIENTS, p=[0.53, 0.47])
    weight = np.interp(age, (0, 10, 18, 55, 97), (7, 32, 64, 72, 62)) * np.where(sex == "male", 1.15, 1)
    names = zip(random.choice(_GIVEN, PATIENTS), random.choice(_FAMILY, PATIENTS), strict=True)
    patients = {
        "patient_id": np.arange(1, PATIENTS + 1),
        "name": [" ".join(name) for name in names],
        "age": age,
        "sex": sex,
        "weight": (weight * random.lognormal(0, 0.16, PATIENTS)).astype(int),
        "district": random.choice(list(_DISTRICTS), PATIENTS, p=list(_DISTRICTS.values())),
        "insurance": random.choice(["public", "private", "none"], PATIENTS, p=[0.62, 0.31, 0.07]),
        "condition": np.array([name for name, *_ in _CONDITIONS])[condition],
    }
    departments = {
        "department_id": np.arange(1, len(_DEPARTMENTS) + 1),
        "department": [name for name, *_ in _DEPARTMENTS],
        "floor": [floor for _, floor, *_ in _DEPARTMENTS],
    }
    return {
        "patients": pa.table(patients),
        "visits": _visits(random, age, condition),
        "departments": pa.table(departments),
    }


def _visits(random: np.random.Generator, age: NDArray[np.int_], condition: NDArray[np.int_]) -> pa.Table:
    names, _, costs, waits, shares = zip(*_DEPARTMENTS, strict=True)
    # The old and the ill come more often, and a few people come very often.
    rate = (2.2 + age / 40 + 2.0 * (condition > 0)) * random.gamma(4, 1 / 4, PATIENTS)
    patient = random.permutation(np.repeat(np.arange(PATIENTS), random.poisson(rate)))
    count = len(patient)

    odds = np.tile(shares, (count, 1))
    treating = np.array([names.index(department) for *_, department in _CONDITIONS])
    odds[np.arange(count), treating[condition[patient]]] += 0.6 * (condition[patient] > 0)
    odds[age[patient] < 16, names.index("Pediatrics")] = 2
    department = _draw(random, odds)

    days = np.arange("2025-01-01", "2026-01-01", dtype="datetime64[D]")
    busy = (1 + 0.25 * np.cos(np.linspace(0, 2 * np.pi, len(days)))) * np.where(np.is_busday(days), 1, 0.3)
    cents = (100 * np.array(costs)[department] * random.lognormal(0, 0.4, count)).astype(int)
    return pa.table(
        {
            "visit_id": np.arange(1, count + 1),
            "patient_id": patient + 1,
            "day": np.sort(random.choice(days, count, p=busy / busy.sum())),
            "department_id": department + 1,
            "wait_minutes": (np.array(waits)[department] * random.gamma(3, 1 / 3, count)).astype(int),
            "cost": cents / 100,
        }
    )


def _draw(random: np.random.Generator, odds: NDArray[np.float64]) -> NDArray[np.int_]:
    """For each row, a column chosen in proportion to its odds."""
    chosen: NDArray[np.int_] = random.multinomial(1, odds / odds.sum(axis=1, keepdims=True)).argmax(axis=1)
    return chosen
