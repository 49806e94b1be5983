"""What the demo shows. Every figure is computed as it is printed."""

from functools import partial
from pathlib import Path

from privsql import steward
from privsql.cli.answer import answer
from privsql.cli.options import Format
from privsql.cli.terminal import say
from privsql.dbapi import Connection, connect
from privsql.errors import BudgetExceeded, QueryRefused

tell = partial(say, stderr=False)

_BY_DEPARTMENT = """\
SELECT department, count(*) AS visits, margin(count(*)),
       avg(cost) AS avg_cost, margin(avg(cost))
FROM visits JOIN departments USING (department_id)
GROUP BY department"""
_BY_QUARTER = """\
SELECT quarter(day) AS quarter, sum(cost) AS billed, margin(sum(cost))
FROM visits GROUP BY 1 ORDER BY 1"""
_COHORT = """\
SELECT age_min, age_max, weight_min, weight_max, sex, district, condition
FROM cohort WHERE age > 50 LIMIT 5"""


def tour(policy: Path) -> None:
    with connect(policy, "alice") as connection:
        _step("1. The policy says how each table is protected", "The analyst is alice.")
        _ask(connection, "SHOW TABLES")

        _step(
            "2. Ordinary SQL gives a noisy answer",
            "The noise hides any one patient, with all of their visits.",
            "The true figure lies within its margin 19 times in 20.",
        )
        _ask(connection, f"{_BY_DEPARTMENT} ORDER BY visits DESC")

        _step("3. A repeat is free", "It gives the same figures, even under another ORDER BY or LIMIT.")
        _ask(connection, f"{_BY_DEPARTMENT} ORDER BY avg_cost DESC LIMIT 2")

        _step("4. What cannot be protected is refused", "A refusal is free, and says what would work.")
        _ask(connection, "SELECT day, cost FROM visits WHERE patient_id = 7")

        (copy,) = steward.publish(policy)
        _step(
            "5. An anonymized view shows rows",
            f"`privsql publish` has put the patients in {copy.classes:,} classes of at least {copy.k}.",
            "Those in a class look alike but for their condition. Any SQL on it is free.",
        )
        _ask(connection, _COHORT)

        _step("6. The budget runs down", "It never refills, so asking again and again cannot undo the noise.")
        _ask(connection, _BY_QUARTER)
        _ask(connection, "SELECT median(age) AS median_age FROM patients WHERE condition = 'diabetes'")
        _ask(connection, "SELECT avg(wait_minutes) FROM visits")


def next_steps(program: str, policy: str) -> None:
    _step("Your turn", "The analyst bob has a budget for your own queries:")
    tell("")
    for command in (
        f'query {policy} --analyst bob "DESCRIBE patients"',
        f'query {policy} --analyst bob "SELECT condition, avg(age), margin(avg(age)) FROM patients GROUP BY 1"',
        f"budget {policy} --log",
    ):
        tell(f"{program} {command}", "cyan", wrap=False)
    tell(f"\nThe policy, {policy}, is a short file with comments. Start your own from it.")


def _step(title: str, *sentences: str) -> None:
    tell(f"\n{title}", "bold underline")
    tell("\n".join(sentences))


def _ask(connection: Connection, sql: str) -> None:
    tell("\nalice> " + sql.replace("\n", "\n       "), "cyan", wrap=False)
    try:
        answer(connection, sql, Format.table, partial(tell, style="dim"))
    except (QueryRefused, BudgetExceeded) as error:
        tell(f"Refused: {error}", "yellow")
