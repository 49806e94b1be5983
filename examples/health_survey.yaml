version: 1
state: health_survey.privsql

analysts:                 # perturbed rows need no budget
  university: {budget: {epsilon: 0}, role: research}
  newspaper: {budget: {epsilon: 0}}

tables:
  survey:                 # no `file`: health_survey.py passes the rows in
    protection: perturb
    unit: row
    epsilon: {default: 3, research: 5}
    columns:              # the questionnaire's domains, not the data's; any other column is hidden
      smoker: {values: [never, former, current], nullable: false}
      cough: {values: [true, false], nullable: false}
      weight: {bounds: [40, 140], clamp: true, weight: 2}
