"""Write the clinic's visits and takings by month to report.csv, with a 95% interval for each figure.

Run `privsql demo` first.
"""

import privsql

with privsql.connect("privsql-demo/clinic.yaml", analyst="bob") as connection:
    cursor = connection.execute(
        """
        SELECT date_trunc('month', day) AS month,
               count(*) AS visits, margin(count(*)) AS visits_margin,
               sum(cost) AS billed, margin(sum(cost)) AS billed_margin
        FROM visits JOIN patients USING (patient_id)
        WHERE insurance = ?
        GROUP BY month ORDER BY month
        """,
        ["public"],
    )
    report = cursor.df().set_index("month").round()

report.to_csv("report.csv")
print(report)
print(*cursor.notices, sep="\n")
