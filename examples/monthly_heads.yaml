version: 1
state: ${STATE}
analysts:
  ann: {budget: {epsilon: 1}}
  bob: {budget: {epsilon: 1}}
tables:
  purchases:
    file: ${PURCHASES}
    protection: noise
    unit: customer_id
    columns:
      date: {bounds: [1997-01-01, 2029-12-31]}
    time:
      column: date
      period: month
      leakage: 1
      states: [present, absent]
      # Assumed, not counted in the data: a buyer is as likely as not to buy again, and others seldom start.
      backward: [[0.5, 0.5], [0.05, 0.95]]
      forward: [[0.5, 0.5], [0.05, 0.95]]
