# yaml-language-server: $schema=policy.schema.json
# A staff survey, as a European spreadsheet exports it. Managers get totals, and one researcher gets rows.
# `python examples/sample_data.py` writes data for it, with a copy of this file, to privsql-samples/.
version: 1
state: survey.privsql

analysts:
  manager: {budget: {epsilon: 4}, epsilon: 1, role: management}
  researcher: {budget: {epsilon: 0}, role: research}        # a view needs no budget

tables:
  answers:
    file: survey.csv
    csv: &export {decimal: ",", nulls: ["-99"]}             # -99 is the code book's "no answer"
    protection: noise
    unit: row                      # everybody answered once
    min_group_size: 20             # no small team is ever reported
    roles: [management]
    columns:                       # the values and bounds are the questionnaire's, not the data's
      team: {values: [Engineering, Sales, Support], other: Other}
      age: {type: BIGINT, bounds: [16, 75], clamp: true}
      hours: {type: DOUBLE, bounds: [0, 80], clamp: true}
      satisfaction: {type: BIGINT, bounds: [1, 5]}
      comment: {hidden: true}

  # No budget covers a view, so nobody gets both this and `answers`.
  extract:
    file: survey.csv
    csv: *export
    protection: anonymize
    unit: row
    k: 10
    l: 3
    roles: [research]
    columns:
      team: {type: VARCHAR, kind: quasi}
      age: {type: BIGINT, kind: quasi}
      satisfaction: {type: BIGINT, kind: sensitive}
