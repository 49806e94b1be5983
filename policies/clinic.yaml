# The policy of privsql's demo: a made-up clinic. `privsql demo` writes it out beside its data.
version: 1
state: clinic.privsql              # the ledger, stored answers and published views

analysts:
  alice:                           # the demo spends all of her budget
    budget: {epsilon: 3}
    epsilon: 1                     # what each of her queries costs
  bob:                             # left unspent, for your own queries
    budget: {epsilon: 20}
    epsilon: 0.5

tables:
  departments:
    file: departments.csv
    protection: public             # any SQL, exact and free
    key: department_id

  patients:
    file: patients.csv
    protection: noise              # aggregates only, with noise, paid from a budget
    key: patient_id
    unit: patient_id               # the person to protect
    columns:                       # `values` and `bounds` are optional public facts that sharpen answers
      patient_id: {type: BIGINT}   # analysts see types, so they are stated and not left to the data
      name: {hidden: true}
      age: {type: BIGINT, bounds: [0, 100]}
      weight: {type: BIGINT}
      sex: {values: [female, male]}
      district: {values: [Centre, Harbour, Hillside, Northgate, Riverside]}
      insurance: {values: [public, private, none]}
      condition: {values: [none, asthma, depression, diabetes, hypertension, arthritis]}

  visits:
    file: visits.csv
    protection: noise
    key: visit_id
    unit: patient_id               # all of a patient's visits are protected together
    columns:
      visit_id: {type: BIGINT}
      patient_id: {type: BIGINT, references: patients}
      department_id: {type: BIGINT, references: departments}
      day: {type: DATE, bounds: [2025-01-01, 2025-12-31]}
      wait_minutes: {type: BIGINT}
      cost: {type: DOUBLE}

  # A view has a weaker guarantee than noise, and no budget covers what it shows of the same patients.
  # In a real policy, give it only to those who need rows: `roles: [research]`.
  cohort:
    file: patients.csv
    protection: anonymize          # rows, generalized once by `privsql publish`; then any SQL, free
    unit: patient_id
    k: 20                          # each patient looks like at least 19 others,
    l: 3                           # who have at least 3 different conditions among them
    columns:                       # an unlisted column is hidden
      age: {type: BIGINT, kind: quasi}
      sex: {type: VARCHAR, kind: quasi}
      weight: {type: BIGINT, kind: quasi}
      district: {type: VARCHAR, kind: quasi}
      condition: {type: VARCHAR, kind: sensitive}
