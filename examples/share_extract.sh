#!/bin/sh
# Hand over rows in place of totals: write the anonymized patients with a condition to extract.csv.
# Run `privsql demo` first.
set -e

privsql publish privsql-demo/clinic.yaml
privsql query privsql-demo/clinic.yaml --analyst bob --format csv > extract.csv <<'SQL'
SELECT age_min, age_max, sex, district, condition
FROM cohort
WHERE condition <> 'none'
SQL
head -n 5 extract.csv
