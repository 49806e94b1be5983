# yaml-language-server: $schema=policy.schema.json
# A shop. The person is the customer, with all of their orders and order lines.
# `python examples/sample_data.py` writes data for it, with a copy of this file, to privsql-samples/.
version: 1
state: shop.privsql
budget: {epsilon: 12}              # all analysts together, should they compare notes

analysts:
  marketing: {budget: {epsilon: 5}, epsilon: 0.25}
  finance: {budget: {epsilon: 10}, epsilon: 1, role: finance}

tables:
  products:
    file: shop/products.csv
    protection: public             # the catalogue is on the shop's site anyway
    key: product_id

  customers:
    file: shop/customers.csv
    protection: noise
    key: customer_id
    unit: customer_id
    columns:
      customer_id: {type: BIGINT}
      email: {hidden: true}
      postcode: {type: VARCHAR, generalize: {prefix: 1}}    # analysts see the region only
      segment: {values: [retail, trade]}

  orders:
    file: shop/orders.csv
    protection: noise
    key: order_id
    unit: customer_id
    columns:
      order_id: {type: BIGINT}
      customer_id: {type: BIGINT, references: customers}
      day: {type: DATE, bounds: [2025-01-01, 2026-12-31]}   # makes months public groups
      channel: {values: [web, app], other: elsewhere}       # a new channel then breaks nothing

  order_lines:
    file: shop/order_lines.csv
    protection: noise
    unit: order_id                 # an order's lines belong to that order's customer
    roles: [finance]
    columns:
      order_id: {type: BIGINT, references: orders}
      product_id: {type: BIGINT, references: products}
      quantity: {type: BIGINT}
      amount: {type: "DECIMAL(10,2)"}                       # needs no bounds: one is chosen privately
