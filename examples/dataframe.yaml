version: 1
state: dataframe.privsql

analysts:
  hr: {budget: {epsilon: 10}, epsilon: 1}

tables:
  staff:                  # no `file`: dataframe.py passes the rows in
    protection: noise
    unit: id
    min_group_size: 10
