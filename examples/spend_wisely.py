"""Pay no more than a question needs: start cheap, and raise epsilon only while the margin is too wide.

Run `privsql demo` first. A second run costs nothing, since each answer is stored.
"""

import privsql

QUESTION = """
    SELECT avg(wait_minutes), margin(avg(wait_minutes))
    FROM visits JOIN departments USING (department_id)
    WHERE department = 'Emergency'
"""
GOOD_ENOUGH = 2  # minutes

with privsql.connect("privsql-demo/clinic.yaml", analyst="bob") as connection:
    for epsilon in (0.05, 0.2, 0.8, 3.2):
        connection.execute("SET epsilon = ?", [epsilon])
        try:
            wait, margin = connection.execute(QUESTION).fetchone()
        except privsql.BudgetExceeded as error:
            print(error)
            break
        if margin is None:
            print(f"epsilon {epsilon}: too noisy to say")
            continue
        print(f"epsilon {epsilon}: the wait in Emergency is {wait:.1f} +/- {margin:.2g} minutes")
        if margin <= GOOD_ENOUGH:
            break
    print(connection.execute("SHOW BUDGET").df().to_string(index=False))
